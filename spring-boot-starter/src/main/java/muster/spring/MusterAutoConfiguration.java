package muster.spring;

import muster.spring.net.EventLoop;

import org.springframework.boot.LazyInitializationExcludeFilter;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;

/**
 * What all parts of the starter share. They back off with it when {@code muster.enabled}
 * is false.
 */
@AutoConfiguration
@ConditionalOnBooleanProperty(name = "muster.enabled", matchIfMissing = true)
@EnableConfigurationProperties(MusterProperties.class)
public class MusterAutoConfiguration {

	@Bean
	EventLoop musterEventLoop() {
		return new EventLoop();
	}

	/**
	 * Nothing asks for the starter's beans, so with lazy initialization they would never
	 * start.
	 */
	@Bean
	static LazyInitializationExcludeFilter musterLazyInitializationExcludeFilter() {
		return (name, definition, type) -> type != null && type.getName().startsWith("muster.spring.");
	}

	public static String applicationName(Environment environment) {
		return environment.getProperty("spring.application.name", "application");
	}

}
