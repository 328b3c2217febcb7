package muster.spring.config;

import java.util.List;
import java.util.Map;

import muster.config.v1.EnvironmentOuterClass;

import org.springframework.boot.context.config.ConfigDataResource;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.MapPropertySource;

/**
 * One {@code configserver:} import. It leaves an empty property source in the
 * environment, by which the watch finds it.
 */
final class ConfigImport extends ConfigDataResource {

	/** Set while the environment is loaded again with what the watch has received. */
	static final ThreadLocal<Pushed> PUSHED = new ThreadLocal<>();

	final ConfigLocation location;

	/** Whether the starter gives the values. Otherwise Spring's own client does. */
	final boolean givesValues;

	final boolean mayBeAbsent;

	ConfigImport(ConfigLocation location, boolean givesValues, boolean mayBeAbsent) {
		super(mayBeAbsent);
		this.location = location;
		this.givesValues = givesValues;
		this.mayBeAbsent = mayBeAbsent;
	}

	/** The environment's imports, highest precedence first. */
	static List<ConfigLocation> in(ConfigurableEnvironment environment) {
		return environment.getPropertySources()
			.stream()
			.filter(Marker.class::isInstance)
			.map((marker) -> ((Marker) marker).location)
			.toList();
	}

	@Override
	public String toString() {
		return "configserver:" + this.location;
	}

	record Pushed(ConfigLocation location, EnvironmentOuterClass.Environment environment) {
	}

	static final class Marker extends MapPropertySource {

		private final ConfigLocation location;

		Marker(ConfigLocation location) {
			super("muster:" + location, Map.of());
			this.location = location;
		}

	}

}
