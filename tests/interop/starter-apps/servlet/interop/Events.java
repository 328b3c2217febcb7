package interop;

import muster.spring.events.EventGap;
import muster.spring.events.FleetEvent;
import org.springframework.cloud.bus.BusProperties;
import org.springframework.cloud.bus.event.RemoteApplicationEvent;
import org.springframework.cloud.context.scope.refresh.RefreshScopeRefreshedEvent;
import org.springframework.context.ApplicationContext;
import org.springframework.context.event.EventListener;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;

/** Sends events of both kinds, and prints those that it gets. */
@RestController
public class Events {
  /** An application event that travels. */
  @FleetEvent("shop.order.placed")
  public record Placed(long id) {}

  /** A team's own event on Spring Cloud Bus. */
  public static class Flushed extends RemoteApplicationEvent {
    public String cache;

    public Flushed() {}

    Flushed(String origin, String cache) {
      super(cache, origin, DEFAULT_DESTINATION_FACTORY.getDestination(null));
      this.cache = cache;
    }
  }

  private final ApplicationContext context;

  public Events(ApplicationContext context) {
    this.context = context;
  }

  @PostMapping("/place/{id}")
  public void place(@PathVariable long id) {
    context.publishEvent(new Placed(id));
  }

  @PostMapping("/flush/{cache}")
  public void flush(@PathVariable String cache) {
    context.publishEvent(new Flushed(context.getBean(BusProperties.class).getId(), cache));
  }

  @EventListener
  void placed(Placed event) {
    System.out.println("heard order " + event.id() + ".");
  }

  @EventListener
  void flushed(Flushed event) {
    System.out.println("heard flush of " + event.cache);
  }

  @EventListener
  void missed(EventGap gap) {
    System.out.println("heard a gap: " + gap.reason());
  }

  @EventListener(RefreshScopeRefreshedEvent.class)
  void refreshed() {
    System.out.println("heard a refresh");
  }
}
