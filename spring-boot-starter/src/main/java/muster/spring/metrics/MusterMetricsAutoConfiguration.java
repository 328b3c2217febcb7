package muster.spring.metrics;

import io.github.resilience4j.circuitbreaker.CircuitBreakerRegistry;
import muster.spring.MusterAutoConfiguration;
import muster.spring.discovery.RegistryClient;
import muster.spring.net.EventLoop;
import muster.spring.registration.MusterRegistration;
import muster.spring.registration.MusterRegistrationAutoConfiguration;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;
import org.springframework.util.function.SingletonSupplier;

/** Reports the application's calls and circuit breakers to the aggregators. */
@AutoConfiguration(after = MusterRegistrationAutoConfiguration.class)
@ConditionalOnBean(RegistryClient.class)
public class MusterMetricsAutoConfiguration {

	@Bean
	Figures musterFigures() {
		return new Figures();
	}

	@Bean
	FigureReporter musterFigureReporter(Environment environment, Figures figures, EventLoop loop,
			RegistryClient registry, MusterRegistration registration) {
		return new FigureReporter(MusterAutoConfiguration.applicationName(environment), figures, loop, registry.watch(),
				registration);
	}

	@Bean
	DirectCallObserver musterDirectCallObserver(Figures figures, ObjectProvider<RegistryClient> registry) {
		return new DirectCallObserver(figures, SingletonSupplier.of(() -> registry.getObject().watch()));
	}

	@Bean
	ServedCallObserver musterServedCallObserver(Environment environment, Figures figures) {
		return new ServedCallObserver(figures,
				environment.getProperty("management.endpoints.web.base-path", "/actuator"));
	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(CircuitBreakerRegistry.class)
	static class Resilience4jConfiguration {

		@Bean
		BreakerObserver musterBreakerObserver(Figures figures, ObjectProvider<CircuitBreakerRegistry> registries) {
			return new BreakerObserver(figures, registries);
		}

	}

}
