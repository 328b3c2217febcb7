package interop;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.cloud.context.config.annotation.RefreshScope;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.cloud.openfeign.FeignClient;
import org.springframework.context.event.EventListener;
import org.springframework.core.env.Environment;
import org.springframework.stereotype.Component;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** An ordinary service that calls another by Feign. Only its discovery client differs. */
@SpringBootApplication
@EnableFeignClients(clients = Main.Shop.class)
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  /** The service that is called. */
  @FeignClient("shop")
  public interface Shop {
    @GetMapping("/hello")
    String hello();
  }

  /** A value that follows a refresh. */
  @Component
  @RefreshScope
  public static class Greeting {
    @Value("${greeting:Hello}")
    private String text;

    public String text() {
      return text;
    }
  }

  /** What the benchmark asks of it. */
  @RestController
  public static class Calls {
    private final Shop shop;
    private final Greeting greeting;
    private final Environment environment;

    public Calls(Shop shop, Greeting greeting, Environment environment) {
      this.shop = shop;
      this.greeting = greeting;
      this.environment = environment;
    }

    @GetMapping("/hello")
    public String hello() {
      return environment.getProperty("server.port");
    }

    @GetMapping("/call")
    public String call() {
      return shop.hello();
    }

    @GetMapping("/greeting")
    public String greeting() {
      return greeting.text();
    }

    /** Makes many calls, and returns this thread's CPU time for each, in microseconds. */
    @GetMapping("/burst")
    public double burst(@RequestParam int calls) {
      ThreadMXBean threads = ManagementFactory.getThreadMXBean();
      long before = threads.getCurrentThreadCpuTime();
      for (int call = 0; call < calls; call++) {
        shop.hello();
      }
      return (threads.getCurrentThreadCpuTime() - before) / 1e3 / calls;
    }

    /** The heap and other memory that the JVM uses after a collection, in MiB. */
    @GetMapping("/memory")
    public double memory() {
      System.gc();
      var memory = ManagementFactory.getMemoryMXBean();
      long bytes = memory.getHeapMemoryUsage().getUsed() + memory.getNonHeapMemoryUsage().getUsed();
      return bytes / 1048576.0;
    }

    @EventListener(ApplicationReadyEvent.class)
    void ready() {
      System.out.println("ready at " + System.currentTimeMillis());
    }
  }
}
