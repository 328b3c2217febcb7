package muster.spring;

import java.util.HashMap;
import java.util.Map;

import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.MapPropertySource;

/**
 * Sets the keys that keep Spring's own clients idle, and that a watching application
 * needs.
 */
final class MusterPropertyDefaults implements ApplicationContextInitializer<ConfigurableApplicationContext> {

	@Override
	public void initialize(ConfigurableApplicationContext context) {
		ConfigurableEnvironment environment = context.getEnvironment();
		if (environment.getProperty("muster.enabled", Boolean.class, true)) {
			Map<String, Object> values = new HashMap<>();
			// A refresh would otherwise destroy the beans that hold the instance's id and
			// status.
			values.put("eureka.client.refresh.enable", "false");
			// It would describe the idle client. The muster indicator takes its place.
			values.put("management.health.eureka.enabled", "false");
			// Each health check would otherwise list every service, and the application
			// would then watch them all.
			values.put("spring.cloud.discovery.client.health-indicator.use-services-query", "false");
			environment.getPropertySources().addFirst(new MapPropertySource("muster", values));
			// Reactor Netty waits 2 s for work that might still come, and after a drain
			// none does.
			environment.getPropertySources()
				.addLast(new MapPropertySource("musterDefaults",
						Map.of("spring.reactor.netty.shutdown-quiet-period", "100ms")));
		}
	}

}
