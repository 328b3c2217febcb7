package interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.context.annotation.Bean;
import org.springframework.web.client.RestClient;

/** An application on today's Spring Cloud: LoadBalancer, config import and Micrometer tracing. */
@SpringBootApplication
@EnableFeignClients
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  @Bean
  Calls.Fetcher fetcher(RestClient.Builder traced) {
    RestClient client = traced.build();
    return url -> client.get().uri(url).retrieve().body(String.class);
  }
}
