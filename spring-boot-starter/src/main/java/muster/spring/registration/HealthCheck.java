package muster.spring.registration;

/** Says whether the application can serve. It may block. */
@FunctionalInterface
public interface HealthCheck {

	boolean isHealthy();

}
