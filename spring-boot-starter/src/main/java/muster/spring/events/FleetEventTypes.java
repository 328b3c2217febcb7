package muster.spring.events;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArraySet;
import java.util.stream.Stream;

import org.springframework.context.ApplicationListener;
import org.springframework.context.event.EventListener;
import org.springframework.context.event.EventListenerFactory;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.AnnotatedElementUtils;

/**
 * Collects the {@link FleetEvent} classes that {@code @EventListener} methods take, and
 * leaves making the listeners to Spring.
 */
final class FleetEventTypes implements EventListenerFactory, Ordered {

	final Set<Class<?>> listenedFor = new CopyOnWriteArraySet<>();

	@Override
	public boolean supportsMethod(Method method) {
		EventListener listener = AnnotatedElementUtils.findMergedAnnotation(method, EventListener.class);
		Stream.concat(Arrays.stream(method.getParameterTypes()), Arrays.stream(listener.classes()))
			.filter((type) -> type.isAnnotationPresent(FleetEvent.class))
			.forEach(this.listenedFor::add);
		return false;
	}

	@Override
	public ApplicationListener<?> createApplicationListener(String beanName, Class<?> type, Method method) {
		throw new UnsupportedOperationException("It supports no method");
	}

	@Override
	public int getOrder() {
		return Ordered.HIGHEST_PRECEDENCE;
	}

}
