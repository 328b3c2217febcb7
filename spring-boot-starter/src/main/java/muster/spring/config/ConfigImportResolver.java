package muster.spring.config;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

import org.apache.commons.logging.Log;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.config.ConfigDataLocation;
import org.springframework.boot.context.config.ConfigDataLocationResolver;
import org.springframework.boot.context.config.ConfigDataLocationResolverContext;
import org.springframework.boot.context.config.ConfigDataResource;
import org.springframework.boot.context.config.Profiles;
import org.springframework.boot.logging.DeferredLogFactory;
import org.springframework.cloud.config.client.ConfigServerConfigDataLocationResolver;
import org.springframework.core.Ordered;
import org.springframework.util.ClassUtils;

/**
 * Takes {@code configserver:} imports before Spring's own client does. Where the
 * application has that client, it still reads at the start and when asked to refresh,
 * with its retries and its discovery, so the starter never fails a start that it would
 * have survived.
 */
final class ConfigImportResolver implements ConfigDataLocationResolver<ConfigDataResource>, Ordered {

	private static final String PREFIX = "configserver:";

	private final @Nullable ConfigDataLocationResolver<?> springs;

	private final Log logger;

	ConfigImportResolver(DeferredLogFactory logs) {
		boolean hasClient = ClassUtils
			.isPresent("org.springframework.cloud.config.client.ConfigServerConfigDataLocationResolver", null);
		this.springs = hasClient ? new ConfigServerConfigDataLocationResolver(logs) : null;
		this.logger = logs.getLog(ConfigImportResolver.class);
	}

	@Override
	public boolean isResolvable(ConfigDataLocationResolverContext context, ConfigDataLocation location) {
		return location.hasPrefix(PREFIX) && Stream.of("muster.enabled", ConfigLocation.KEYS + ".enabled")
			.allMatch((key) -> context.getBinder().bind(key, Boolean.class).orElse(true));
	}

	@Override
	public List<ConfigDataResource> resolve(ConfigDataLocationResolverContext context, ConfigDataLocation location) {
		boolean isPushed = ConfigImport.PUSHED.get() != null
				&& read(context, location, List.of()).filter(this::isPushed).isPresent();
		return (this.springs == null || isPushed) ? List.of() : List.copyOf(this.springs.resolve(context, location));
	}

	@Override
	public List<ConfigDataResource> resolveProfileSpecific(ConfigDataLocationResolverContext context,
			ConfigDataLocation location, Profiles profiles) {
		// Spring's client reads once before the profiles are known, so the default
		// profile's values lie under the others.
		Stream<String> first = (this.springs != null) ? Stream.of("default") : Stream.empty();
		Optional<ConfigLocation> read = read(context, location,
				Stream.concat(first, profiles.getAccepted().stream()).distinct().toList());
		boolean givesValues = this.springs == null || read.filter(this::isPushed).isPresent();
		boolean mayBeAbsent = location.isOptional()
				&& !context.getBinder().bind(ConfigLocation.KEYS + ".fail-fast", Boolean.class).orElse(false);
		List<ConfigDataResource> resources = new ArrayList<>(
				givesValues ? List.of() : this.springs.resolveProfileSpecific(context, location, profiles));
		read.ifPresent((found) -> resources.add(new ConfigImport(found, givesValues, mayBeAbsent)));
		return resources;
	}

	private Optional<ConfigLocation> read(ConfigDataLocationResolverContext context, ConfigDataLocation location,
			List<String> profiles) {
		try {
			return Optional.of(ConfigLocation.of(context.getBinder(), location.getNonPrefixedValue(PREFIX), profiles));
		}
		catch (IllegalArgumentException ex) {
			if (this.springs == null) {
				throw ex;
			}
			this.logger.warn("A config server is not watched: " + ex.getMessage());
			return Optional.empty();
		}
	}

	private boolean isPushed(ConfigLocation location) {
		ConfigImport.Pushed pushed = ConfigImport.PUSHED.get();
		return pushed != null && pushed.location().urls().equals(location.urls());
	}

	/** Spring's own resolver has -1. */
	@Override
	public int getOrder() {
		return -2;
	}

}
