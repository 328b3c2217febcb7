package interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.restclient.RestTemplateBuilder;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.client.loadbalancer.reactive.LoadBalancedExchangeFilterFunction;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.cloud.openfeign.FeignClient;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestTemplate;
import org.springframework.web.reactive.function.client.WebClient;

/** An application with no breaker, which calls one service with each of Spring's usual clients. */
@SpringBootApplication
@EnableFeignClients
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  @Bean
  @LoadBalanced
  RestTemplate template(RestTemplateBuilder builder) {
    return builder.build();
  }

  @Bean
  WebClient reactive(WebClient.Builder builder, LoadBalancedExchangeFilterFunction balancer) {
    return builder.filter(balancer).build();
  }

  @FeignClient("price-list")
  interface PriceListClient {
    @GetMapping("/{status}")
    String get(@PathVariable int status);
  }

  /** Each asks its service to answer with a status, and fails if that is an error. */
  @RestController
  record Calls(RestTemplate template, WebClient reactive, PriceListClient prices) {
    @GetMapping("/stock/{status}")
    String stock(@PathVariable int status) {
      return template.getForObject("http://stock/{status}", String.class, status);
    }

    @GetMapping("/bank/{status}")
    String bank(@PathVariable int status) {
      return reactive.get().uri("http://bank/{status}", status).retrieve().bodyToMono(String.class).block();
    }

    @GetMapping("/price-list/{status}")
    String priceList(@PathVariable int status) {
      return prices.get(status);
    }
  }
}
