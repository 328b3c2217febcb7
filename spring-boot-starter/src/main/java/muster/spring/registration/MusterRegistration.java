package muster.spring.registration;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;

import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Status;
import muster.spring.MusterProperties;
import muster.spring.net.EventLoop;
import muster.spring.net.Servers;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.context.ApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;

/**
 * Registers the application once it is ready, keeps its status in line with its readiness
 * and health, and drains it when the context begins to close.
 */
public final class MusterRegistration {

	private static final Log logger = LogFactory.getLog(MusterRegistration.class);

	private static final Duration HEALTH_INTERVAL = Duration.ofSeconds(5);

	private final ApplicationContext context;

	private final EventLoop loop;

	private final Attachment attachment;

	private final InstanceDescriber describer;

	private final MusterProperties properties;

	private final Runnable checkHealth;

	private final List<Consumer<Instance>> listeners = new CopyOnWriteArrayList<>();

	private volatile @Nullable Instance current;

	private volatile @Nullable Boolean healthy;

	private volatile @Nullable ReadinessState readiness;

	private volatile boolean closing;

	MusterRegistration(ApplicationContext context, EventLoop loop, Servers servers, InstanceDescriber describer,
			HealthCheck health, MusterProperties properties) {
		this.context = context;
		this.loop = loop;
		this.attachment = new Attachment(loop, servers);
		this.describer = describer;
		this.properties = properties;
		this.checkHealth = loop.coalescing(() -> check(health));
	}

	/** The instance as it was last registered. */
	public Optional<Instance> current() {
		return Optional.ofNullable(this.current);
	}

	/**
	 * The listener is given the present registration, if there is one, and each later
	 * one. It must not block.
	 */
	public synchronized void onChange(Consumer<Instance> listener) {
		this.listeners.add(listener);
		current().ifPresent(listener);
	}

	/** Describes the instance again, and registers any change. */
	public synchronized void update() {
		if (this.closing || this.readiness == null || this.healthy == null) {
			return;
		}
		this.describer.describe().ifPresent((instance) -> {
			Instance earlier = this.current;
			if (earlier != null) {
				// An id with a random part would otherwise change at each refresh.
				instance.setService(earlier.getService())
					.setId(earlier.getId())
					.setPort(earlier.getPort())
					.setSecurePort(earlier.getSecurePort());
			}
			if (!this.healthy) {
				instance.setStatus(Status.STATUS_DOWN);
			}
			else if (this.readiness == ReadinessState.REFUSING_TRAFFIC) {
				instance.setStatus(Status.STATUS_OUT_OF_SERVICE);
			}
			else if (instance.getStatus() == Status.STATUS_UNSPECIFIED) {
				instance.setStatus(Status.STATUS_UP);
			}
			Instance next = instance.build();
			if (!next.equals(earlier)) {
				this.current = next;
				this.attachment.register(next);
				this.listeners.forEach((listener) -> listener.accept(next));
			}
		});
	}

	private void check(HealthCheck health) {
		if (this.closing) {
			return;
		}
		boolean passed;
		try {
			passed = health.isHealthy();
		}
		catch (RuntimeException ex) {
			logger.warn("The health check failed", ex);
			passed = false;
		}
		if (!passed && !Boolean.FALSE.equals(this.healthy) && this.readiness == ReadinessState.ACCEPTING_TRAFFIC
				&& !this.closing) {
			logger.warn(
					"The application's health is down, so it gets no calls. To be called whatever its health, set eureka.client.healthcheck.enabled=false");
		}
		this.healthy = passed;
		update();
	}

	/**
	 * Spring's own listener, which records the readiness that health includes, was
	 * registered earlier and has run.
	 */
	@EventListener
	void readinessChanged(AvailabilityChangeEvent<ReadinessState> event) {
		// A management context passes its own events on.
		if (event.getSource() instanceof ApplicationContext source && source != this.context) {
			return;
		}
		if (event.getState() == ReadinessState.ACCEPTING_TRAFFIC) {
			if (this.readiness == null) {
				this.loop.every(HEALTH_INTERVAL, this.checkHealth);
			}
			this.readiness = event.getState();
			this.checkHealth.run();
		}
		else if (this.readiness != null) {
			this.readiness = event.getState();
			// A closing context refuses traffic first. By then it is draining, and should
			// not look as if it had failed.
			this.loop.schedule(Duration.ofMillis(50), () -> this.loop.offload(this::update));
		}
	}

	/**
	 * It runs first, since other listeners shut down executors that requests may need
	 * during the drain.
	 */
	@EventListener
	@Order(Ordered.HIGHEST_PRECEDENCE)
	void drain(ContextClosedEvent event) {
		if (event.getApplicationContext() != this.context) {
			return;
		}
		synchronized (this) {
			this.closing = true;
		}
		List<String> left = this.attachment.drainAndDetach(this.properties.drainTimeout());
		if (!left.isEmpty()) {
			logger.warn("Stopping although these may still send calls here: " + String.join(", ", left)
					+ ". To wait longer than " + this.properties.drainTimeout().toSeconds()
					+ " s, raise muster.drain-timeout, and the time that the platform allows for a stop");
		}
	}

}
