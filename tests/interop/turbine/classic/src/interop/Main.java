package interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.netflix.hystrix.dashboard.EnableHystrixDashboard;
import org.springframework.cloud.netflix.turbine.EnableTurbine;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;

/** The classic Hystrix dashboard and, in the profile {@code turbine}, Netflix's Turbine. */
@SpringBootApplication
@EnableHystrixDashboard
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  @Configuration
  @Profile("turbine")
  @EnableTurbine
  static class Turbine {}
}
