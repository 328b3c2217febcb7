package muster.spring.config;

import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Stream;

import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.core.env.AbstractEnvironment;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.MutablePropertySources;
import org.springframework.core.env.PropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.util.PropertyPlaceholderHelper;

/** Copies, replaces and compares the property sources of environments. */
final class Sources {

	/** They differ at each reading, or with each commit, and configure nothing. */
	private static final Pattern NOISE = Pattern
		.compile("config\\.client\\..*|spring\\.cloud\\.client\\..*|cachedrandom\\..*");

	private Sources() {
	}

	/**
	 * An environment with the same sources and profiles, whose list of sources can be
	 * changed apart.
	 */
	static ConfigurableEnvironment copy(ConfigurableEnvironment environment) {
		ConfigurableEnvironment copy = new AbstractEnvironment() {
		};
		own(environment).forEach(copy.getPropertySources()::addLast);
		copy.setActiveProfiles(environment.getActiveProfiles());
		copy.setDefaultProfiles(environment.getDefaultProfiles());
		copy.setConversionService(environment.getConversionService());
		ConfigurationPropertySources.attach(copy);
		return copy;
	}

	/**
	 * Gives the target the model's sources. Old ones go last, so a reader meanwhile never
	 * finds a key missing.
	 */
	static void assign(ConfigurableEnvironment target, ConfigurableEnvironment model) {
		MutablePropertySources sources = target.getPropertySources();
		List<PropertySource<?>> wanted = own(model);
		for (int index = wanted.size() - 1; index >= 0; index--) {
			PropertySource<?> source = wanted.get(index);
			if (sources.contains(source.getName())) {
				sources.replace(source.getName(), source);
			}
			else if (index == wanted.size() - 1) {
				sources.addLast(source);
			}
			else {
				sources.addBefore(wanted.get(index + 1).getName(), source);
			}
		}
		own(target).stream()
			.filter((source) -> !wanted.contains(source))
			.forEach((source) -> sources.remove(source.getName()));
	}

	/**
	 * The keys whose value differs, directly or through a placeholder. A value that
	 * another source overrides changes nothing.
	 */
	static Set<String> changedKeys(ConfigurableEnvironment before, ConfigurableEnvironment after) {
		Set<String> keys = new TreeSet<>();
		Stream.of(before, after)
			.flatMap((environment) -> own(environment).stream())
			.filter((source) -> !(source instanceof SystemEnvironmentPropertySource))
			.forEach((source) -> {
				if (source instanceof EnumerablePropertySource<?> enumerable) {
					keys.addAll(List.of(enumerable.getPropertyNames()));
				}
			});
		keys.removeIf(
				(key) -> NOISE.matcher(key).matches() || Objects.equals(valueOf(before, key), valueOf(after, key)));
		return keys;
	}

	/**
	 * Placeholders are resolved, but for random ones, which would differ at each reading.
	 */
	private static @Nullable String valueOf(ConfigurableEnvironment environment, String key) {
		String raw = rawValueOf(environment, key);
		try {
			return (raw == null) ? null : new PropertyPlaceholderHelper("${", "}", ":", '\\', true)
				.replacePlaceholders(raw, (name) -> name.startsWith("random.") ? name : rawValueOf(environment, name));
		}
		catch (IllegalArgumentException ex) {
			// The placeholders are circular, and whatever binds the key will say so.
			return raw;
		}
	}

	private static @Nullable String rawValueOf(ConfigurableEnvironment environment, String key) {
		return own(environment).stream()
			.map((source) -> source.getProperty(key))
			.filter(Objects::nonNull)
			.findFirst()
			.map(String::valueOf)
			.orElse(null);
	}

	/** Leaves out Boot's view of all the other sources. */
	static List<PropertySource<?>> own(ConfigurableEnvironment environment) {
		return environment.getPropertySources()
			.stream()
			.filter((source) -> !ConfigurationPropertySources.isAttachedConfigurationPropertySource(source))
			.toList();
	}

	static ConfigurationPropertyName nameOf(String key) {
		return ConfigurationPropertyName.adapt(key, '.');
	}

	/** Whether the key is the prefix, or lies below it. */
	static boolean isUnder(String key, ConfigurationPropertyName prefix) {
		ConfigurationPropertyName name = nameOf(key);
		return prefix.equals(name) || prefix.isAncestorOf(name);
	}

}
