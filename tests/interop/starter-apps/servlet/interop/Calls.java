package interop;

import com.netflix.appinfo.InstanceInfo;
import com.netflix.discovery.EurekaClient;
import io.github.resilience4j.circuitbreaker.CircuitBreakerRegistry;
import io.micrometer.observation.ObservationRegistry;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.openfeign.FeignClientBuilder;
import org.springframework.context.ApplicationContext;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestTemplate;
import org.springframework.web.client.support.RestClientAdapter;
import org.springframework.web.service.annotation.PostExchange;
import org.springframework.web.service.invoker.HttpServiceProxyFactory;

/** Answers calls, and makes them with each of Spring's blocking clients. */
@RestController
public class Calls {
  /** Another service, as Feign sees it. */
  public interface FeignPeer {
    @PostMapping("/hello")
    String hello(@RequestBody String body);
  }

  /** Another service, as an HTTP interface. */
  public interface Peer {
    @PostExchange("http://{service}/hello")
    String hello(@PathVariable String service, @RequestBody String body);
  }

  private final Map<String, FeignPeer> feignPeers = new ConcurrentHashMap<>();
  private final ApplicationContext context;
  private final RestTemplate template;
  private final RestClient client;
  private final Peer peer;

  public Calls(
      ApplicationContext context, RestTemplate template, @LoadBalanced RestClient.Builder builder) {
    this.context = context;
    this.template = template;
    this.client = builder.build();
    this.peer =
        HttpServiceProxyFactory.builderFor(RestClientAdapter.create(client))
            .build()
            .createClient(Peer.class);
  }

  @PostMapping("/hello")
  public String hello(@RequestBody String body) {
    System.out.println("ran " + body);
    return body;
  }

  @PostMapping("/call/{kind:feign|template|client|interface|breaker}/{service}")
  public String call(
      @PathVariable String kind, @PathVariable String service, @RequestBody String body) {
    String url = "http://" + service + "/hello";
    return switch (kind) {
      case "feign" -> feignPeers.computeIfAbsent(service, this::feign).hello(body);
      case "template" -> template.postForObject(url, body, String.class);
      case "client" -> client.post().uri(url).body(body).retrieve().body(String.class);
      case "interface" -> peer.hello(service, body);
      default ->
          context
              .getBean(CircuitBreakerRegistry.class)
              .circuitBreaker(service)
              .executeSupplier(() -> peer.hello(service, body));
    };
  }

  @GetMapping("/relay")
  public String relay(@RequestParam URI url) {
    ObservationRegistry observations = context.getBean(ObservationRegistry.class);
    RestClient direct = RestClient.builder().observationRegistry(observations).build();
    return direct.get().uri(url).retrieve().body(String.class);
  }

  @GetMapping("/instances/{service}")
  public List<Integer> instances(@PathVariable String service) {
    DiscoveryClient discovery = context.getBean(DiscoveryClient.class);
    return discovery.getInstances(service).stream().map(ServiceInstance::getPort).toList();
  }

  @GetMapping("/eureka/{service}")
  public List<Integer> eureka(@PathVariable String service) {
    EurekaClient eureka = context.getBean(EurekaClient.class);
    return eureka.getInstancesByVipAddress(service, false).stream()
        .map(InstanceInfo::getPort)
        .toList();
  }

  private FeignPeer feign(String service) {
    return new FeignClientBuilder(context).forType(FeignPeer.class, service).build();
  }
}
