package interop;

import java.util.List;
import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.ReactiveDiscoveryClient;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Mono;

/** Spring Cloud Gateway on WebFlux with the starter, which also calls by WebClient. */
@SpringBootApplication
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  /** It is no default candidate, or Eureka's client would balance too. */
  @Bean(defaultCandidate = false)
  @LoadBalanced
  WebClient.Builder balanced() {
    return WebClient.builder();
  }

  /** What a test asks of it. */
  @RestController
  public static class Calls {
    private final WebClient client;
    private final ReactiveDiscoveryClient discovery;
    private final Environment environment;

    public Calls(
        @LoadBalanced WebClient.Builder builder,
        ReactiveDiscoveryClient discovery,
        Environment environment) {
      this.client = builder.build();
      this.discovery = discovery;
      this.environment = environment;
    }

    @PostMapping("/call/webclient/{service}")
    public Mono<String> call(@PathVariable String service, @RequestBody String body) {
      String url = "http://" + service + "/hello";
      return client.post().uri(url).bodyValue(body).retrieve().bodyToMono(String.class);
    }

    @GetMapping("/instances/{service}")
    public Mono<List<Integer>> instances(@PathVariable String service) {
      return discovery.getInstances(service).map(ServiceInstance::getPort).collectList();
    }

    @GetMapping("/services")
    public Mono<List<String>> services() {
      return discovery.getServices().collectList();
    }

    @GetMapping("/settings")
    public Map<String, String> settings() {
      return Map.of("greeting", environment.getProperty("greeting", "Hello"));
    }
  }
}
