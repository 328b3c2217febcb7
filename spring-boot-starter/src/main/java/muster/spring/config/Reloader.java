package muster.spring.config;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Collectors;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

import org.springframework.cloud.context.environment.EnvironmentChangeEvent;
import org.springframework.cloud.context.scope.refresh.RefreshScope;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.PropertySource;
import org.springframework.util.function.SingletonSupplier;

/**
 * Changes the running configuration, wholly or not at all. Both the watch and Spring's
 * own refreshes come through here.
 */
final class Reloader {

	/** These three are the names that Spring's own client uses. */
	static final String REMOTE_PREFIX = "configserver:";

	static final String VERSION_SOURCE = "configClient";

	static final String VERSION_KEY = "config.client.version";

	private static final Log logger = LogFactory.getLog(Reloader.class);

	private final ConfigurableApplicationContext context;

	private final RefreshScope scope;

	private final Consumer<ConfigurableApplicationContext> loader;

	private final Supplier<Bindings> bindings;

	private final Set<String> leftBehind = new HashSet<>();

	/** The values from before the first change. */
	private @Nullable ConfigurableEnvironment start;

	private Set<String> lastPushedSources = Set.of();

	private volatile List<String> restartKeys = List.of();

	/**
	 * The {@code loader} reads all configuration again into the environment of the
	 * context that it is given.
	 */
	Reloader(ConfigurableApplicationContext context, RefreshScope scope,
			Consumer<ConfigurableApplicationContext> loader) {
		this.context = context;
		this.scope = scope;
		this.loader = loader;
		this.bindings = SingletonSupplier.of(() -> new Bindings(context));
	}

	/** The keys whose present values take effect only at a restart. */
	List<String> restartKeys() {
		return this.restartKeys;
	}

	/**
	 * Reads every source again. As in Spring, refresh-scoped beans are made anew even if
	 * nothing has changed.
	 */
	synchronized Set<String> refresh() {
		return change(load(Set.of()), true);
	}

	/** Takes what the watch has received. */
	synchronized void apply(ConfigImport.Pushed pushed) {
		ConfigurableEnvironment candidate;
		ConfigImport.PUSHED.set(pushed);
		try {
			candidate = load(this.lastPushedSources);
		}
		finally {
			ConfigImport.PUSHED.remove();
		}
		// With the bootstrap context Spring's client has read for itself, and it only
		// logs a failure.
		if (ConfigImport.in(candidate).isEmpty()
				&& !pushed.environment().getVersion().equals(candidate.getProperty(VERSION_KEY, ""))) {
			throw new RejectedChangeException("Spring's config client did not read this version", null);
		}
		change(candidate, false);
		this.lastPushedSources = pushed.environment()
			.getSourcesList()
			.stream()
			.map((source) -> REMOTE_PREFIX + source.getName())
			.collect(Collectors.toSet());
	}

	private ConfigurableEnvironment load(Set<String> formerSources) {
		ConfigurableEnvironment running = this.context.getEnvironment();
		ConfigurableEnvironment candidate = Sources.copy(running);
		try (GenericApplicationContext scratch = new GenericApplicationContext()) {
			scratch.setEnvironment(candidate);
			// A parent context would be sent this one's events.
			scratch.getDefaultListableBeanFactory().setParentBeanFactory(this.context.getBeanFactory());
			scratch.refresh();
			this.loader.accept(scratch);
		}
		catch (RuntimeException ex) {
			logger.warn("The configuration cannot be read", ex);
			throw new RejectedChangeException("it cannot be read ("
					+ NestedExceptionUtils.getMostSpecificCause(ex).getClass().getSimpleName() + ")", null);
		}
		// Spring keeps the source of a file that has been deleted. With several servers,
		// only the watched one's are known.
		List<PropertySource<?>> unread = Sources.own(candidate)
			.stream()
			.filter((source) -> source == running.getPropertySources().get(source.getName()))
			.toList();
		boolean soleServerAnswered = ConfigImport.in(candidate).size() <= 1
				&& unread.stream().noneMatch((source) -> source.getName().endsWith(VERSION_SOURCE));
		for (PropertySource<?> source : unread) {
			boolean isRemote = source.getName().startsWith(REMOTE_PREFIX)
					|| source.getName().startsWith("bootstrapProperties-")
							&& source.getName().matches(".*\\.(ya?ml|properties)\\b.*");
			if (isRemote && (soleServerAnswered || formerSources.contains(source.getName()))) {
				candidate.getPropertySources().remove(source.getName());
			}
		}
		return candidate;
	}

	private Set<String> change(ConfigurableEnvironment candidate, boolean always) {
		ConfigurableEnvironment running = Sources.copy(this.context.getEnvironment());
		Set<String> changed = Sources.changedKeys(running, candidate);
		Bindings beans = this.bindings.get();
		if (this.start == null) {
			this.start = running;
		}
		if (changed.isEmpty() && !always) {
			Sources.assign(this.context.getEnvironment(), candidate);
			return changed;
		}
		beans.check(running, candidate, changed);
		try {
			activate(candidate, changed);
			this.leftBehind.removeAll(changed);
			this.leftBehind.addAll(beans.leftBehind(running, candidate, changed));
		}
		catch (RuntimeException failure) {
			RejectedChangeException rejection = RejectedChangeException.of(failure);
			try {
				activate(running, changed);
			}
			catch (RuntimeException ex) {
				throw new RejectedChangeException(
						rejection.getMessage() + ", and the earlier values could not all be put back", ex);
			}
			Set<String> stuck = beans.leftBehind(candidate, running, changed);
			this.leftBehind.addAll(stuck);
			findRestartKeys(running);
			throw stuck.isEmpty() ? rejection : new RejectedChangeException(
					rejection.getMessage() + ", and only a restart takes back " + stuck, null);
		}
		findRestartKeys(candidate);
		logger.info("Applied the configuration's changes to " + changed
				+ (this.restartKeys.isEmpty() ? "" : ". These take effect only at a restart: " + this.restartKeys));
		return changed;
	}

	private void findRestartKeys(ConfigurableEnvironment now) {
		Set<String> keys = this.bindings.get().fixedKeys(this.start, now);
		keys.addAll(this.leftBehind);
		this.restartKeys = List.copyOf(keys);
	}

	private void activate(ConfigurableEnvironment values, Set<String> changed) {
		Sources.assign(this.context.getEnvironment(), values);
		this.context.publishEvent(new EnvironmentChangeEvent(this.context, changed));
		this.scope.refreshAll();
		this.bindings.get().createRefreshScoped();
	}

}
