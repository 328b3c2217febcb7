package muster.spring.discovery;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;

import muster.spring.net.EventLoop;

import org.springframework.cloud.client.discovery.event.HeartbeatEvent;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Publishes Spring's {@link HeartbeatEvent} after the registry's changes. Gateways
 * rebuild their routes at each, so bursts are merged.
 */
final class Heartbeats implements Runnable {

	private static final Duration DELAY = Duration.ofMillis(500);

	private final AtomicLong count = new AtomicLong();

	private final EventLoop loop;

	private final Runnable publish;

	private boolean scheduled;

	Heartbeats(ConfigurableApplicationContext context, EventLoop loop) {
		this.loop = loop;
		this.publish = loop.coalescing(() -> {
			if (context.isRunning()) {
				context.publishEvent(new HeartbeatEvent(this, this.count.incrementAndGet()));
			}
		});
	}

	@Override
	public void run() {
		if (!this.scheduled) {
			this.scheduled = true;
			this.loop.schedule(DELAY, () -> {
				this.scheduled = false;
				this.publish.run();
			});
		}
	}

}
