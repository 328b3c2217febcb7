package interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.circuitbreaker.EnableCircuitBreaker;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.context.annotation.Bean;
import org.springframework.web.client.RestTemplate;

/** An application on Spring Cloud Hoxton: Jersey, Ribbon, Hystrix, bootstrap config and Sleuth. */
@SpringBootApplication
@EnableCircuitBreaker
@EnableFeignClients
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  /** Sleuth traces only a template that is a bean. */
  @Bean
  RestTemplate traced() {
    return new RestTemplate();
  }

  @Bean
  Calls.Fetcher fetcher(RestTemplate traced) {
    return url -> traced.getForObject(url, String.class);
  }
}
