package muster.spring.events;

import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Set;

import org.springframework.context.ApplicationEvent;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.context.PayloadApplicationEvent;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.GenericApplicationListener;
import org.springframework.core.Ordered;
import org.springframework.core.ResolvableType;

/**
 * Carries {@link FleetEvent} objects between Spring's application events and the
 * registry's, in both directions.
 */
final class FleetEventBridge implements GenericApplicationListener, SmartLifecycle {

	private final EventStream stream;

	private final FleetEventTypes types;

	private final ApplicationEventPublisher publisher;

	/**
	 * The event from another application that is being handed to listeners. It must not
	 * be sent on.
	 */
	private final Set<Object> received = Collections
		.synchronizedSet(Collections.newSetFromMap(new IdentityHashMap<>()));

	private volatile boolean running;

	FleetEventBridge(EventStream stream, FleetEventTypes types, ApplicationEventPublisher publisher) {
		this.stream = stream;
		this.types = types;
		this.publisher = publisher;
	}

	@Override
	public boolean supportsEventType(ResolvableType type) {
		Class<?> event = PayloadApplicationEvent.class.isAssignableFrom(type.toClass()) ? type.getGeneric(0).toClass()
				: type.toClass();
		return event.isAnnotationPresent(FleetEvent.class);
	}

	@Override
	public void onApplicationEvent(ApplicationEvent event) {
		Object data = (event instanceof PayloadApplicationEvent<?> wrapped) ? wrapped.getPayload() : event;
		FleetEvent annotation = data.getClass().getAnnotation(FleetEvent.class);
		if (annotation != null && !this.received.remove(data)) {
			this.stream.publish(annotation.value(), annotation.to(), data);
		}
	}

	@Override
	public void start() {
		this.running = true;
		for (Class<?> type : this.types.listenedFor) {
			this.stream.on(type.getAnnotation(FleetEvent.class).value(), type, (data) -> {
				this.received.add(data);
				this.publisher.publishEvent(data);
			});
		}
		this.types.listenedFor.clear();
		this.stream.start();
	}

	@Override
	public void stop() {
		this.running = false;
	}

	@Override
	public boolean isRunning() {
		return this.running;
	}

	/**
	 * Before the web server, so that the connection is ready by the time that the
	 * application registers.
	 */
	@Override
	public int getPhase() {
		return 0;
	}

	/** It runs first, so that no failing listener keeps it from seeing an event. */
	@Override
	public int getOrder() {
		return Ordered.HIGHEST_PRECEDENCE;
	}

}
