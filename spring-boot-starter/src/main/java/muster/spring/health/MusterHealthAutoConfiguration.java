package muster.spring.health;

import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;

import muster.spring.MusterAutoConfiguration;
import muster.spring.net.EventLoop;

import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.context.annotation.Import;

/**
 * Shows the starter's streams in {@code /actuator/health}, and lets the registration
 * follow that endpoint. Boot 4 moved the health classes, so each version has its own
 * configuration.
 */
@AutoConfiguration(after = MusterAutoConfiguration.class)
@ConditionalOnBean(EventLoop.class)
@Import({ Boot3HealthConfiguration.class, Boot4HealthConfiguration.class })
public class MusterHealthAutoConfiguration {

	/**
	 * Never DOWN: the application goes on working without the servers, and must not be
	 * restarted for their sake.
	 */
	static String status(EventLoop loop) {
		boolean connected = loop.streams().stream().allMatch((stream) -> stream.connected() != null);
		return (connected && !loop.streams().isEmpty()) ? "UP" : "UNKNOWN";
	}

	static Map<String, Object> details(EventLoop loop) {
		Map<String, Object> details = new TreeMap<>();
		loop.streams()
			.forEach((stream) -> details.put(stream.name(),
					Map.of("mode", stream.mode().name().toLowerCase(Locale.ROOT), "state", stream.state())));
		return details;
	}

	static boolean isHealthy(String status) {
		return !"DOWN".equals(status) && !"OUT_OF_SERVICE".equals(status);
	}

}
