package muster.spring.net;

import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArraySet;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.util.ClassUtils;

/**
 * The starter's threads. Every stream's state is touched only on the one thread of the
 * loop, so it needs no locks. Whatever may block, or runs the application's code, goes to
 * another thread.
 */
public final class EventLoop implements Executor, AutoCloseable {

	private static final Log logger = LogFactory.getLog(EventLoop.class);

	private final ScheduledThreadPoolExecutor loop = new ScheduledThreadPoolExecutor(1, threads("muster-loop-"),
			new ThreadPoolExecutor.DiscardPolicy());

	private final ThreadPoolExecutor workers = new ThreadPoolExecutor(0, Integer.MAX_VALUE, 30, TimeUnit.SECONDS,
			new SynchronousQueue<>(), threads("muster-worker-"), new ThreadPoolExecutor.DiscardPolicy());

	private final Set<ReconnectingStream<?, ?>> streams = new CopyOnWriteArraySet<>();

	@Override
	public void execute(Runnable task) {
		this.loop.execute(logged(task));
	}

	public Future<?> schedule(Duration delay, Runnable task) {
		return this.loop.schedule(logged(task), delay.toNanos(), TimeUnit.NANOSECONDS);
	}

	public Future<?> every(Duration period, Runnable task) {
		return this.loop.scheduleWithFixedDelay(logged(task), period.toNanos(), period.toNanos(), TimeUnit.NANOSECONDS);
	}

	/** Runs a task that may block. */
	public void offload(Runnable task) {
		this.workers.execute(logged(task));
	}

	/**
	 * Returns a trigger that runs a blocking task, never twice at once. Triggers that
	 * come meanwhile cause one more run.
	 */
	public Runnable coalescing(Runnable task) {
		AtomicInteger requests = new AtomicInteger();
		return () -> {
			if (requests.getAndIncrement() == 0) {
				offload(() -> {
					int served;
					do {
						served = requests.get();
						logged(task).run();
					}
					while (requests.addAndGet(-served) > 0);
				});
			}
		};
	}

	/** The streams that have been started and not closed. */
	public Set<ReconnectingStream<?, ?>> streams() {
		return this.streams;
	}

	/** Waits for a future, and returns whether it completed normally in time. */
	public static boolean await(Future<?> future, Duration timeout) {
		try {
			future.get(timeout.toNanos(), TimeUnit.NANOSECONDS);
			return true;
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			return false;
		}
		catch (ExecutionException | TimeoutException ex) {
			return false;
		}
	}

	@Override
	public void close() {
		this.loop.shutdownNow();
		this.workers.shutdown();
	}

	private static Runnable logged(Runnable task) {
		return () -> {
			try {
				task.run();
			}
			catch (RuntimeException | LinkageError ex) {
				logger.error("A background task of Muster failed", ex);
			}
		};
	}

	private static ThreadFactory threads(String prefix) {
		ClassLoader application = ClassUtils.getDefaultClassLoader();
		CustomizableThreadFactory factory = new CustomizableThreadFactory(prefix);
		factory.setDaemon(true);
		return (task) -> {
			Thread thread = factory.newThread(task);
			thread.setContextClassLoader(application);
			return thread;
		};
	}

}
