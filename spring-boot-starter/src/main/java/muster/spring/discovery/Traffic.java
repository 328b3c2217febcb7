package muster.spring.discovery;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * This application's calls to one address. They decide when a drain is acknowledged, and
 * whether the address is skipped.
 */
final class Traffic {

	/**
	 * HTTP clients do not say when a request has left, and some never report a cancelled
	 * one. So a call counts as sent when it has ended, or after this long.
	 */
	static final long SENT_NANOS = TimeUnit.SECONDS.toNanos(2);

	private final AtomicInteger inFlight = new AtomicInteger();

	private volatile long lastStart;

	volatile long lastSuccess;

	volatile long skippedUntil;

	Traffic(long now) {
		this.lastSuccess = now;
		this.skippedUntil = now;
	}

	void started(long now) {
		this.lastStart = now;
		this.inFlight.incrementAndGet();
	}

	void ended() {
		this.inFlight.updateAndGet((calls) -> Math.max(0, calls - 1));
	}

	boolean hasSentAll(long now) {
		return this.inFlight.get() == 0 || now - this.lastStart > SENT_NANOS;
	}

}
