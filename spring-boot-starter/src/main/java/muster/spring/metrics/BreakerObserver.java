package muster.spring.metrics;

import java.util.concurrent.TimeoutException;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerRegistry;
import muster.turbine.v1.FiguresOuterClass.BreakerState;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;

/** Counts the calls of each Resilience4j circuit breaker. */
final class BreakerObserver implements SmartInitializingSingleton {

	private final Figures figures;

	private final ObjectProvider<CircuitBreakerRegistry> registries;

	BreakerObserver(Figures figures, ObjectProvider<CircuitBreakerRegistry> registries) {
		this.figures = figures;
		this.registries = registries;
	}

	@Override
	public void afterSingletonsInstantiated() {
		this.registries.forEach((registry) -> {
			registry.getEventPublisher()
				.onEntryAdded((event) -> observe(event.getAddedEntry()))
				.onEntryReplaced((event) -> observe(event.getNewEntry()));
			registry.getAllCircuitBreakers().forEach(this::observe);
		});
	}

	private void observe(CircuitBreaker breaker) {
		CallStatistics calls = this.figures.addBreaker(breaker.getName(), () -> switch (breaker.getState()) {
			case CLOSED -> BreakerState.BREAKER_STATE_CLOSED;
			case OPEN -> BreakerState.BREAKER_STATE_OPEN;
			case HALF_OPEN -> BreakerState.BREAKER_STATE_HALF_OPEN;
			case FORCED_OPEN -> BreakerState.BREAKER_STATE_FORCED_OPEN;
			default -> BreakerState.BREAKER_STATE_FORCED_CLOSED;
		});
		breaker.getEventPublisher()
			.onSuccess((event) -> calls.record(Outcome.SUCCESS, event.getElapsedDuration().toNanos()))
			.onError((event) -> calls.record(
					(event.getThrowable() instanceof TimeoutException) ? Outcome.TIMEOUT : Outcome.FAILURE,
					event.getElapsedDuration().toNanos()))
			.onIgnoredError((event) -> calls.record(Outcome.IGNORED, event.getElapsedDuration().toNanos()))
			.onCallNotPermitted((event) -> calls.record(Outcome.SHORT_CIRCUITED, -1));
	}

}
