package muster.spring.health;

import java.util.Objects;

import muster.spring.net.EventLoop;
import muster.spring.registration.HealthCheck;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthEndpoint;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(HealthEndpoint.class)
class Boot3HealthConfiguration {

	@Bean
	@ConditionalOnMissingBean(name = "musterHealthIndicator")
	@ConditionalOnBooleanProperty(name = "management.health.muster.enabled", matchIfMissing = true)
	HealthIndicator musterHealthIndicator(EventLoop loop) {
		return () -> Health.status(MusterHealthAutoConfiguration.status(loop))
			.withDetails(MusterHealthAutoConfiguration.details(loop))
			.build();
	}

	@Bean
	HealthCheck musterHealthCheck(ObjectProvider<HealthEndpoint> endpoints) {
		return () -> endpoints.stream()
			.map(HealthEndpoint::health)
			.filter(Objects::nonNull)
			.allMatch((health) -> MusterHealthAutoConfiguration.isHealthy(health.getStatus().getCode()));
	}

}
