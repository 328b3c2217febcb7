package muster.spring.net;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * A gRPC stream that is kept open to whichever server takes it. When it breaks, every
 * other server is tried at once, and then all of them again after a jittered pause. Its
 * protected methods run on the loop.
 *
 * @param <Q> the type of requests
 * @param <R> the type of responses
 */
public abstract class ReconnectingStream<Q, R> {

	/**
	 * Each step of closing gets this long, so that a dead server cannot delay an exit.
	 */
	protected static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(1);

	private static final long FIRST_PAUSE_MILLIS = 100;

	private static final long MAX_PAUSE_MILLIS = 3000;

	/**
	 * A server that is not Muster's logs each attempt as a bad request, and a refusal
	 * lasts until someone acts.
	 */
	private static final long SLOW_PAUSE_MILLIS = 10_000;

	/**
	 * A server that fails sooner than this after accepting counts as one that never did,
	 * or it would be tried without pause.
	 */
	private static final long SETTLED_NANOS = TimeUnit.SECONDS.toNanos(1);

	protected final Log logger = LogFactory.getLog(getClass());

	protected final EventLoop loop;

	protected final Servers servers;

	private final String name;

	private final Supplier<MethodDescriptor<Q, R>> method;

	private final Deque<Server> untried = new ArrayDeque<>();

	private final CompletableFuture<Void> ended = new CompletableFuture<>();

	private volatile @Nullable Server connected;

	private volatile String problem = "connecting";

	private @Nullable Attempt attempt;

	private Future<?> timer = CompletableFuture.completedFuture(null);

	private Status.@Nullable Code logged;

	private long pauseMillis = FIRST_PAUSE_MILLIS;

	private boolean closed;

	/**
	 * The method is looked up on the loop, so that the application's start does not wait
	 * for gRPC's classes to load.
	 */
	protected ReconnectingStream(String name, Supplier<MethodDescriptor<Q, R>> method, EventLoop loop,
			Servers servers) {
		this.name = name;
		this.method = method;
		this.loop = loop;
		this.servers = servers;
		servers.onModeChange((mode) -> {
			if (mode == Mode.MUSTER && loop.streams().contains(this) && this.attempt == null
					&& this.timer.cancel(false)) {
				connect();
			}
		});
	}

	/** Sends a new stream's first requests. */
	protected abstract void opened();

	protected abstract void received(Server server, R response);

	/** How long a server may take to accept the stream. */
	protected Duration openTimeout() {
		return Duration.ofSeconds(5);
	}

	/**
	 * Whether the response's headers show acceptance, for a stream that has no responses.
	 */
	protected boolean isAcceptedByHeaders() {
		return false;
	}

	/** Called when every server has been tried in vain, and the mode says why. */
	protected void unavailable(Status status) {
	}

	/** Opens the stream, unless that has been done. */
	public final void start() {
		this.loop.execute(() -> {
			if (!this.closed && this.loop.streams().add(this)) {
				connect();
			}
		});
	}

	public final String name() {
		return this.name;
	}

	/** The server that has accepted the stream, if one has. */
	public final @Nullable Server connected() {
		return this.connected;
	}

	/** Where the stream is open, or why it is not. */
	public final String state() {
		Server server = this.connected;
		return (server != null) ? "connected to " + server : this.problem;
	}

	public final Mode mode() {
		return this.servers.mode();
	}

	/**
	 * With no stream open the request is dropped, since the next stream begins with all
	 * that matters.
	 */
	protected final void send(Q request) {
		if (this.attempt != null && !this.closed) {
			this.attempt.call.sendMessage(request);
		}
	}

	/** Whether the server has taken what was sent so far. */
	protected final boolean isReady() {
		return this.attempt != null && this.attempt.call.isReady();
	}

	/** Pings at each interval, and leaves a server that has not answered by the next. */
	protected final void pingEvery(Duration interval, Q ping) {
		Attempt current = this.attempt;
		this.timer.cancel(false);
		this.timer = this.loop.every(interval, () -> {
			if (current.heard) {
				current.heard = false;
				send(ping);
			}
			else {
				current.abandon();
			}
		});
	}

	/**
	 * Sends the last requests, and ends the stream for good. The future completes once
	 * the server has ended it too.
	 */
	protected final CompletableFuture<Void> end(Runnable lastRequests) {
		this.loop.execute(() -> {
			if (this.connected != null && !this.closed) {
				lastRequests.run();
				this.attempt.call.halfClose();
			}
			else {
				this.ended.complete(null);
			}
			this.closed = true;
			this.timer.cancel(false);
			this.loop.streams().remove(this);
		});
		return this.ended;
	}

	private void connect() {
		if (this.closed || this.attempt != null) {
			return;
		}
		if (this.untried.isEmpty()) {
			this.untried.addAll(this.servers.all());
		}
		Server server = this.untried.poll();
		if (server == null) {
			failed(Status.UNAVAILABLE.withDescription("no server is known"));
			return;
		}
		try {
			this.attempt = new Attempt(server);
		}
		catch (RuntimeException ex) {
			failed(Status.UNAVAILABLE.withDescription(server + " cannot be called").withCause(ex));
			return;
		}
		this.timer = this.loop.schedule(openTimeout(), this.attempt::abandon);
		opened();
	}

	private void failed(Status status) {
		this.problem = status.getDescription()
				+ ((status.getCause() != null) ? ": " + status.getCause().getMessage() : "");
		if (!this.untried.isEmpty()) {
			connect();
			return;
		}
		this.servers.probe(this.loop).whenComplete((probed, error) -> {
			if (this.closed || this.attempt != null) {
				return;
			}
			boolean fallback = mode() == Mode.FALLBACK;
			if (!fallback && this.logged != status.getCode()) {
				this.logged = status.getCode();
				this.logger
					.warn("No server takes the " + this.name + " stream, which will be tried again: " + this.problem);
			}
			boolean refused = status.getCode() == Status.Code.UNAUTHENTICATED
					|| status.getCode() == Status.Code.PERMISSION_DENIED;
			long pause = (fallback || refused) ? SLOW_PAUSE_MILLIS : this.pauseMillis;
			this.pauseMillis = Math.min(2 * this.pauseMillis, MAX_PAUSE_MILLIS);
			this.timer = this.loop.schedule(Duration.ofMillis(ThreadLocalRandom.current().nextLong(pause / 2, pause)),
					this::connect);
			unavailable(status);
		});
	}

	/** One stream to one server. */
	private final class Attempt extends ClientCall.Listener<R> {

		private final Server server;

		private final ClientCall<Q, R> call;

		private long acceptedAt;

		private boolean heard;

		Attempt(Server server) {
			this.server = server;
			this.call = server.channel().newCall(method.get(), CallOptions.DEFAULT.withExecutor(loop));
			this.call.start(this, new Metadata());
			this.call.request(1);
		}

		@Override
		public void onHeaders(Metadata headers) {
			if (attempt == this && isAcceptedByHeaders()) {
				accepted();
			}
		}

		@Override
		public void onMessage(R response) {
			this.call.request(1);
			if (attempt == this && !closed) {
				this.heard = true;
				accepted();
				received(this.server, response);
			}
		}

		@Override
		public void onClose(Status status, Metadata trailers) {
			if (attempt != this) {
				return;
			}
			boolean hadSettled = connected != null && System.nanoTime() - this.acceptedAt > SETTLED_NANOS;
			attempt = null;
			connected = null;
			timer.cancel(false);
			if (closed) {
				ended.complete(null);
				return;
			}
			if (hadSettled) {
				List<Server> all = new ArrayList<>(servers.all());
				Collections.rotate(all, -all.indexOf(this.server) - 1);
				untried.clear();
				untried.addAll(all);
				pauseMillis = FIRST_PAUSE_MILLIS;
			}
			failed(status.withDescription(
					this.server + ": " + Objects.requireNonNullElse(status.getDescription(), "the stream ended")));
		}

		private void accepted() {
			if (connected == null) {
				connected = this.server;
				this.acceptedAt = System.nanoTime();
				timer.cancel(false);
				if (logged != null) {
					logged = null;
					logger.info("The " + name + " stream is open to " + this.server);
				}
				servers.accepted();
			}
		}

		/**
		 * Gives up a silent server's connection, which would take further streams to
		 * nowhere.
		 */
		private void abandon() {
			this.server.disconnect();
			onClose(Status.UNAVAILABLE.withDescription("it does not answer"), new Metadata());
		}

	}

}
