package muster.spring.config;

import java.lang.reflect.Executable;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.regex.Pattern;

import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.MethodParameter;
import org.springframework.core.convert.TypeDescriptor;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.ReflectionUtils;

/**
 * A field or parameter with {@code @Value}.
 *
 * @param text the annotation's text
 * @param type the type that it is converted to
 * @param refreshScoped whether its bean is made again at a refresh
 */
record InjectedValue(String text, TypeDescriptor type, boolean refreshScoped) {

	private static final Pattern PLACEHOLDER = Pattern.compile("\\$\\{([^:}]+)");

	/** Those of a bean's class, and of the method that makes it. */
	static List<InjectedValue> of(Class<?> type, @Nullable Method factory, boolean refreshScoped) {
		List<InjectedValue> found = new ArrayList<>();
		BiConsumer<Value, Supplier<TypeDescriptor>> add = (value, descriptor) -> {
			if (value != null) {
				found.add(new InjectedValue(value.value(), descriptor.get(), refreshScoped));
			}
		};
		List<Executable> executables = new ArrayList<>();
		if (factory != null && !isSprings(factory.getDeclaringClass())) {
			executables.add(factory);
		}
		if (!isSprings(type)) {
			ReflectionUtils.doWithFields(type,
					(field) -> add.accept(field.getAnnotation(Value.class), () -> new TypeDescriptor(field)));
			ReflectionUtils.doWithMethods(type,
					(setter) -> add.accept(setter.getAnnotation(Value.class),
							() -> new TypeDescriptor(new MethodParameter(setter, 0))),
					(method) -> method.getParameterCount() == 1);
			executables.addAll(List.of(type.getDeclaredConstructors()));
		}
		executables.stream()
			.flatMap((executable) -> Arrays.stream(executable.getParameters()))
			.forEach((parameter) -> add.accept(parameter.getAnnotation(Value.class),
					() -> new TypeDescriptor(MethodParameter.forParameter(parameter))));
		return found;
	}

	private static boolean isSprings(Class<?> type) {
		// Samples live under Spring's name too.
		return type.getName().startsWith("org.springframework.")
				&& !type.getName().startsWith("org.springframework.samples.");
	}

	boolean names(String key) {
		return PLACEHOLDER.matcher(this.text)
			.results()
			.anyMatch((placeholder) -> Sources.isUnder(key, Sources.nameOf(placeholder.group(1))));
	}

	/**
	 * Throws if the bean could not be given this value. Expressions may call any code, so
	 * they are not tried.
	 */
	void check(ConfigurableEnvironment environment, ConfigurableApplicationContext context) {
		String value = environment.resolveRequiredPlaceholders(this.text);
		if (!value.contains("#{")) {
			context.getBeanFactory().getTypeConverter().convertIfNecessary(value, this.type.getType(), this.type);
		}
	}

}
