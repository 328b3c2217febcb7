package muster.spring.config;

import java.time.Duration;
import java.util.List;
import java.util.Optional;

import muster.spring.discovery.RegistryClient;
import muster.spring.discovery.Roster;
import muster.spring.net.EventLoop;
import muster.spring.net.Servers;
import muster.spring.registration.MusterRegistration;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cloud.util.PropertyUtils;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.util.ClassUtils;

/**
 * Starts the watch once the application is ready, if it reads from a config server, and
 * ends it when the context closes.
 */
final class ConfigWatcher {

	private static final Duration LOOKUP_INTERVAL = Duration.ofSeconds(1);

	private final ConfigurableApplicationContext context;

	private final EventLoop loop;

	private final Reloader reloader;

	private volatile @Nullable ConfigWatch watch;

	ConfigWatcher(ConfigurableApplicationContext context, EventLoop loop, Reloader reloader) {
		this.context = context;
		this.loop = loop;
		this.reloader = reloader;
	}

	@EventListener
	void start(ApplicationReadyEvent event) {
		if (event.getApplicationContext() == this.context) {
			// The first answer costs a reading of all configuration, which must not hold
			// up the registration.
			this.loop.schedule(Duration.ofMillis(500), () -> location().ifPresent(this::watch));
		}
	}

	/** It runs after the drain, during which changes still apply. */
	@EventListener
	void stop(ContextClosedEvent event) {
		if (event.getApplicationContext() == this.context && this.watch != null) {
			this.watch.close();
		}
	}

	private Optional<ConfigLocation> location() {
		ConfigurableEnvironment environment = this.context.getEnvironment();
		boolean bootstrapReads = PropertyUtils.bootstrapEnabled(environment)
				&& environment.getProperty(ConfigLocation.KEYS + ".enabled", Boolean.class, true)
				&& ClassUtils.isPresent("org.springframework.cloud.config.client.ConfigClientProperties",
						this.context.getClassLoader());
		return ConfigImport.in(environment)
			.stream()
			.findFirst()
			.or(() -> bootstrapReads
					? Optional
						.of(ConfigLocation.of(Binder.get(environment), "", List.of(environment.getActiveProfiles())))
					: Optional.empty());
	}

	private void watch(ConfigLocation location) {
		Servers servers = new Servers(location.service().isPresent() ? List.of() : location.servers());
		location.service()
			.ifPresent((service) -> this.context.getBeanProvider(RegistryClient.class).ifAvailable((registry) -> {
				Roster roster = registry.watch().follow(service);
				this.loop.every(LOOKUP_INTERVAL,
						() -> servers.replaceLearnt(roster.listings()
							.stream()
							.flatMap((listing) -> location.servers()
								.get(0)
								.found(Roster.urlOf(listing), listing.getVouched() || listing.getRestricted())
								.stream())
							.toList()));
			}));
		Environment environment = this.context.getEnvironment();
		String name = environment.getProperty("spring.cloud.client.hostname") + ":" + ProcessHandle.current().pid();
		ConfigWatch started = new ConfigWatch(this.loop, servers, location, this.reloader, name,
				environment.getProperty(Reloader.VERSION_KEY, ""));
		this.context.getBeanProvider(MusterRegistration.class)
			.ifAvailable((registration) -> registration.onChange((instance) -> started.rename(instance.getId())));
		this.watch = started;
		started.start();
	}

}
