package muster.spring.config;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

import org.springframework.beans.BeanUtils;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.ConfigurationPropertiesBinding;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.BoundPropertiesTrackingBindHandler;
import org.springframework.boot.context.properties.bind.PropertySourcesPlaceholdersResolver;
import org.springframework.boot.context.properties.bind.handler.IgnoreErrorsBindHandler;
import org.springframework.boot.context.properties.bind.handler.IgnoreTopLevelConverterNotFoundBindHandler;
import org.springframework.boot.context.properties.bind.handler.NoUnboundElementsBindHandler;
import org.springframework.boot.context.properties.bind.validation.ValidationBindHandler;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.UnboundElementsSourceFilter;
import org.springframework.boot.convert.ApplicationConversionService;
import org.springframework.boot.validation.MessageInterpolatorFactory;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.Lifecycle;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.ClassUtils;
import org.springframework.validation.Validator;
import org.springframework.validation.beanvalidation.OptionalValidatorFactoryBean;

/**
 * A {@code @ConfigurationProperties} bean.
 *
 * @param type its class
 * @param annotation its annotation
 * @param validated whether it asks for Bean Validation
 * @param immutable whether it is bound through its constructor
 * @param kind how it takes a change
 */
record PropertiesBean(Class<?> type, ConfigurationProperties annotation, boolean validated, boolean immutable,
		Kind kind) {

	ConfigurationPropertyName prefix() {
		return ConfigurationPropertyName.of(this.annotation.prefix());
	}

	/**
	 * A setter of a pool or of a client may connect, so only plain holders of values are
	 * copied.
	 */
	boolean isCopyable() {
		boolean hasResources = Stream.of(AutoCloseable.class, DisposableBean.class, Lifecycle.class)
			.anyMatch((marker) -> marker.isAssignableFrom(this.type));
		return !hasResources && (this.immutable || ClassUtils.hasConstructor(this.type)
				|| Arrays.stream(this.type.getDeclaredConstructors())
					.anyMatch((constructor) -> constructor.getParameterCount() == 0));
	}

	/**
	 * Binds and validates a throwaway copy as Boot would the bean, and returns the keys
	 * that it took.
	 */
	Set<ConfigurationPropertyName> bindCopy(ConfigurableEnvironment environment,
			ConfigurableApplicationContext context) {
		Set<ConfigurationPropertyName> taken = new HashSet<>();
		BindHandler handler = new IgnoreTopLevelConverterNotFoundBindHandler(
				new BoundPropertiesTrackingBindHandler((property) -> taken.add(property.getName())));
		if (this.annotation.ignoreInvalidFields()) {
			handler = new IgnoreErrorsBindHandler(handler);
		}
		if (!this.annotation.ignoreUnknownFields()) {
			handler = new NoUnboundElementsBindHandler(handler, new UnboundElementsSourceFilter());
		}
		ApplicationConversionService conversions = new ApplicationConversionService();
		ApplicationConversionService.addBeans(conversions, context.getBeanFactory(),
				ConfigurationPropertiesBinding.VALUE);
		Binder binder = new Binder(ConfigurationPropertySources.get(environment),
				new PropertySourcesPlaceholdersResolver(environment), conversions,
				context.getBeanFactory()::copyRegisteredEditorsTo);
		Bindable<?> target = this.immutable ? Bindable.of(this.type)
				: Bindable.ofInstance(BeanUtils.instantiateClass(this.type));
		binder.bindOrCreate(this.annotation.prefix(), target, new ValidationBindHandler(handler, validators(context)));
		return taken;
	}

	private Validator[] validators(ConfigurableApplicationContext context) {
		List<Validator> validators = new ArrayList<>();
		if (context.containsBean(EnableConfigurationProperties.VALIDATOR_BEAN_NAME)) {
			validators.add(context.getBean(EnableConfigurationProperties.VALIDATOR_BEAN_NAME, Validator.class));
		}
		if (this.validated && ClassUtils.isPresent("jakarta.validation.Validator", this.type.getClassLoader())) {
			validators.add(Validator.forType(this.type, BeanValidation.VALIDATOR::validate));
		}
		if (Validator.class.isAssignableFrom(this.type)) {
			validators.add(Validator.forType(this.type, (copy, errors) -> ((Validator) copy).validate(copy, errors)));
		}
		return validators.toArray(Validator[]::new);
	}

	enum Kind {

		/** Spring makes a new one. */
		REFRESH_SCOPED,

		/** Spring calls its setters again. */
		REBOUND,

		/** It keeps the values that it started with. */
		FIXED

	}

	/** A class of its own, so that it is loaded only where Bean Validation is. */
	private static final class BeanValidation {

		private static final Validator VALIDATOR = create();

		private static Validator create() {
			OptionalValidatorFactoryBean validator = new OptionalValidatorFactoryBean();
			validator.setMessageInterpolator(new MessageInterpolatorFactory().getObject());
			validator.afterPropertiesSet();
			return validator;
		}

	}

}
