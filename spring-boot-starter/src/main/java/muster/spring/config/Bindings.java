package muster.spring.config;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;

import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.BindMethod;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.cloud.context.properties.ConfigurationPropertiesRebinder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.ClassUtils;
import org.springframework.validation.annotation.Validated;

/**
 * What the application's beans take from the environment. It tries a change on copies of
 * them, and knows which keys they cannot take while running.
 */
final class Bindings {

	/** The frameworks read these once, whatever becomes of the beans that hold them. */
	private static final List<ConfigurationPropertyName> READ_AT_START = names("eureka", "logging", "management",
			"muster.drain-timeout", "muster.enabled", "resilience4j", "server", "spring");

	private static final List<ConfigurationPropertyName> FOLLOWED_LIVE = names("eureka.instance.metadata-map",
			"logging.level", "spring.config.activate", "spring.cloud.gateway.routes",
			"spring.cloud.gateway.default-filters", "spring.cloud.gateway.mvc.routes",
			"spring.cloud.gateway.server.webflux.routes", "spring.cloud.gateway.server.webflux.default-filters",
			"spring.cloud.gateway.server.webmvc.routes");

	/**
	 * Before Spring Cloud 5.0's later releases, a rebound bean kept the value of a key
	 * that had been removed.
	 */
	private static final boolean REBINDING_RESETS = Arrays
		.stream(ConfigurationPropertiesRebinder.class.getDeclaredMethods())
		.anyMatch((method) -> "resetBeanToDefaults".equals(method.getName()));

	private final ConfigurableApplicationContext context;

	private final List<PropertiesBean> beans = new ArrayList<>();

	private final List<InjectedValue> values = new ArrayList<>();

	private final List<String> eagerRefreshScoped = new ArrayList<>();

	Bindings(ConfigurableApplicationContext context) {
		this.context = context;
		ConfigurableListableBeanFactory factory = context.getBeanFactory();
		Set<String> neverRebound = context.getBeanProvider(ConfigurationPropertiesRebinder.class)
			.stream()
			.flatMap((rebinder) -> rebinder.getNeverRefreshable().stream())
			.collect(Collectors.toSet());
		for (String name : factory.getBeanDefinitionNames()) {
			BeanDefinition definition = factory.getMergedBeanDefinition(name);
			boolean isScopedProxy = factory.containsBeanDefinition(ScopedProxyUtils.getTargetBeanName(name));
			boolean refreshScoped = "refresh".equals(definition.getScope());
			Class<?> type = (isScopedProxy || definition.isAbstract()) ? null : factory.getType(name, false);
			if (type == null || !(refreshScoped || definition.isSingleton())) {
				continue;
			}
			type = ClassUtils.getUserClass(type);
			if (refreshScoped && !definition.isLazyInit()) {
				this.eagerRefreshScoped.add(name);
			}
			try {
				this.values.addAll(InjectedValue.of(type,
						(definition instanceof RootBeanDefinition root) ? root.getResolvedFactoryMethod() : null,
						refreshScoped));
			}
			catch (IllegalStateException | LinkageError ex) {
				// The class names another that is absent, so Spring has injected nothing
				// into it either.
			}
			ConfigurationProperties annotation = factory.findAnnotationOnBean(name, ConfigurationProperties.class,
					false);
			if (annotation != null) {
				boolean immutable = definition.getAttribute(BindMethod.class.getName()) == BindMethod.VALUE_OBJECT;
				boolean fixed = immutable || neverRebound.contains(name) || neverRebound.contains(type.getName());
				PropertiesBean.Kind unscoped = fixed ? PropertiesBean.Kind.FIXED : PropertiesBean.Kind.REBOUND;
				this.beans.add(new PropertiesBean(type, annotation,
						factory.findAnnotationOnBean(name, Validated.class, false) != null, immutable,
						refreshScoped ? PropertiesBean.Kind.REFRESH_SCOPED : unscoped));
			}
		}
	}

	/**
	 * Throws if a bean would refuse the change. A copy that refuses the running values
	 * too is no true copy, and has no say.
	 */
	void check(ConfigurableEnvironment running, ConfigurableEnvironment candidate, Set<String> changed) {
		for (PropertiesBean bean : this.beans) {
			if (bean.isCopyable() && changed.stream().anyMatch((key) -> Sources.isUnder(key, bean.prefix()))) {
				tryOn(running, candidate, (environment) -> bean.bindCopy(environment, this.context),
						RejectedChangeException::of);
			}
		}
		for (InjectedValue value : this.values) {
			changed.stream()
				.filter(value::names)
				.findFirst()
				.ifPresent((key) -> tryOn(running, candidate, (environment) -> value.check(environment, this.context),
						(failure) -> new RejectedChangeException(
								"`" + key + "` has no value of the type " + value.type().getType().getSimpleName(),
								failure)));
		}
	}

	private static void tryOn(ConfigurableEnvironment running, ConfigurableEnvironment candidate,
			Consumer<ConfigurableEnvironment> bind, Function<RuntimeException, RejectedChangeException> rejection) {
		try {
			bind.accept(candidate);
		}
		catch (RuntimeException failure) {
			try {
				bind.accept(running);
			}
			catch (RuntimeException ex) {
				return;
			}
			throw rejection.apply(failure);
		}
	}

	/**
	 * Spring may leave a refresh-scoped bean to be made at its next call, which would
	 * then be the one to fail.
	 */
	void createRefreshScoped() {
		this.eagerRefreshScoped.forEach(this.context::getBean);
	}

	/**
	 * The keys that have changed since the start, and whose first value some part of the
	 * application still uses.
	 */
	Set<String> fixedKeys(ConfigurableEnvironment start, ConfigurableEnvironment now) {
		Set<String> changed = Sources.changedKeys(start, now);
		Set<String> fixed = takenBy(PropertiesBean.Kind.FIXED, changed, start, now);
		Set<String> remade = takenBy(PropertiesBean.Kind.REFRESH_SCOPED, changed, start, now);
		for (String key : changed) {
			boolean isFrameworks = isReadAtStart(key) && !remade.contains(key);
			if (isFrameworks || this.values.stream().anyMatch((value) -> !value.refreshScoped() && value.names(key))) {
				fixed.add(key);
			}
		}
		return fixed;
	}

	/**
	 * The keys that a change removes, and whose last value stays in use. A list that gets
	 * shorter is bound anew.
	 */
	Set<String> leftBehind(ConfigurableEnvironment before, ConfigurableEnvironment after, Set<String> changed) {
		Set<String> removed = changed.stream()
			.filter((key) -> !isReadAtStart(key))
			.filter((key) -> !Binder.get(after).bind(Sources.nameOf(key), Bindable.of(Object.class)).isBound())
			.filter((key) -> !key.contains("[") || !Binder.get(after)
				.bind(Sources.nameOf(key.substring(0, key.indexOf('['))), Bindable.listOf(Object.class))
				.isBound())
			.collect(Collectors.toSet());
		Set<String> kept = REBINDING_RESETS ? new TreeSet<>()
				: takenBy(PropertiesBean.Kind.REBOUND, removed, before, before);
		removed.stream().filter((key) -> isUnderAny(key, names("logging.level"))).forEach(kept::add);
		return kept;
	}

	private Set<String> takenBy(PropertiesBean.Kind kind, Set<String> keys, ConfigurableEnvironment before,
			ConfigurableEnvironment after) {
		Set<String> taken = new TreeSet<>();
		for (PropertiesBean bean : this.beans) {
			List<String> under = keys.stream()
				.filter((key) -> bean.kind() == kind && Sources.isUnder(key, bean.prefix()))
				.collect(Collectors.toCollection(ArrayList::new));
			if (!under.isEmpty() && bean.isCopyable()) {
				try {
					Set<ConfigurationPropertyName> bound = bean.bindCopy(before, this.context);
					bound.addAll(bean.bindCopy(after, this.context));
					under.removeIf((key) -> !bound.contains(Sources.nameOf(key)));
				}
				catch (RuntimeException ex) {
					// With no copy to ask, every key under the prefix counts.
				}
			}
			taken.addAll(under);
		}
		return taken;
	}

	private static boolean isReadAtStart(String key) {
		return isUnderAny(key, READ_AT_START) && !isUnderAny(key, FOLLOWED_LIVE);
	}

	private static boolean isUnderAny(String key, List<ConfigurationPropertyName> prefixes) {
		return prefixes.stream().anyMatch((prefix) -> Sources.isUnder(key, prefix));
	}

	private static List<ConfigurationPropertyName> names(String... keys) {
		return Arrays.stream(keys).map(ConfigurationPropertyName::of).toList();
	}

}
