package muster.spring.registration;

import muster.spring.MusterProperties;
import muster.spring.discovery.MusterDiscoveryAutoConfiguration;
import muster.spring.discovery.RegistryClient;
import muster.spring.net.EventLoop;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;

/** Registers the application. */
@AutoConfiguration(after = MusterDiscoveryAutoConfiguration.class)
@ConditionalOnBean(RegistryClient.class)
public class MusterRegistrationAutoConfiguration {

	@Bean
	MusterRegistration musterRegistration(ApplicationContext context, EventLoop loop, RegistryClient registry,
			MusterProperties properties, ObjectProvider<InstanceDescriber> describers,
			ObjectProvider<HealthCheck> checks) {
		boolean followsHealth = context.getEnvironment()
			.getProperty("eureka.client.healthcheck.enabled", Boolean.class, true);
		HealthCheck health = () -> !followsHealth
				|| checks.orderedStream().findFirst().map(HealthCheck::isHealthy).orElse(true);
		return new MusterRegistration(context, loop, registry.servers(),
				describers.getIfAvailable(() -> new PropertiesInstanceDescriber(context.getEnvironment())), health,
				properties);
	}

}
