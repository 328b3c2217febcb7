package interop;

import com.zaxxer.hikari.HikariDataSource;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cloud.bus.jackson.RemoteApplicationEventScan;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.context.annotation.Bean;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestTemplate;

/** A servlet application with Spring's Eureka and config clients, which has added the starter. */
@SpringBootApplication
@EnableConfigurationProperties({Settings.Limits.class, Settings.Banner.class})
@EnableFeignClients
@RemoteApplicationEventScan
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  @Bean
  @LoadBalanced
  RestTemplate template() {
    return new RestTemplate();
  }

  /** It is no default candidate, or the gateway and Eureka's client would balance too. */
  @Bean(defaultCandidate = false)
  @LoadBalanced
  RestClient.Builder balanced() {
    return RestClient.builder();
  }

  @Bean
  @ConfigurationProperties("pool")
  HikariDataSource pool() {
    return new HikariDataSource();
  }
}
