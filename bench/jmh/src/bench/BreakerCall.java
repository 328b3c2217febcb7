package bench;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import java.util.function.Supplier;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;

/** A call that succeeds at once, through one default breaker that all threads share. */
@State(Scope.Benchmark)
public class BreakerCall {
  private int value = 7;
  private final Supplier<Integer> call =
      CircuitBreaker.ofDefaults("bench").decorateSupplier(() -> value);

  @Benchmark
  public Integer call() {
    return call.get();
  }
}
