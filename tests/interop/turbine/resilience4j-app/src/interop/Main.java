package interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.circuitbreaker.CircuitBreakerFactory;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** An application whose breakers are Resilience4j's, with their metrics for Prometheus. */
@SpringBootApplication
@RestController
public class Main {
  private final CircuitBreakerFactory<?, ?> breakers;

  Main(CircuitBreakerFactory<?, ?> breakers) {
    this.breakers = breakers;
  }

  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  /** Makes one call through a breaker, and answers "ran" or "fallback". */
  @GetMapping("/run/{breaker}")
  String run(@PathVariable String breaker, @RequestParam(defaultValue = "false") boolean fail) {
    return breakers.create(breaker).run(() -> work(fail), error -> "fallback");
  }

  private static String work(boolean fail) {
    if (fail) {
      throw new IllegalStateException("asked to fail");
    }
    return "ran";
  }
}
