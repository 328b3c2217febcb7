package muster.spring.events;

import java.io.IOException;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.Supplier;

import com.fasterxml.jackson.annotation.JsonRawValue;
import com.fasterxml.jackson.annotation.JsonValue;
import com.google.protobuf.ByteString;
import io.grpc.StatusRuntimeException;
import muster.events.v1.EventsGrpc;
import muster.events.v1.EventsOuterClass.Delivery;
import muster.events.v1.EventsOuterClass.Gap;
import muster.events.v1.EventsOuterClass.Interest;
import muster.events.v1.EventsOuterClass.PublishRequest;
import muster.events.v1.EventsOuterClass.Target;
import muster.registry.v1.InstanceOuterClass.Instance;
import muster.spring.net.EventLoop;
import muster.spring.net.Mode;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;
import org.jspecify.annotations.Nullable;

/**
 * The application's subscription to the registry's events, and its way to publish.
 * Handlers run one at a time, in order, off the loop.
 */
final class EventStream extends ReconnectingStream<Interest, Delivery> {

	private static final String REFRESH = "muster.refresh";

	private static final int MAX_QUEUED = 4096;

	private static final long MAX_QUEUED_BYTES = 16 << 20;

	private static final Duration PUBLISH_TIMEOUT = Duration.ofSeconds(5);

	/** Names this process, so that it can tell its own events when they come back. */
	private final String source;

	private final String application;

	private final Supplier<Json> json;

	private final Consumer<EventGap> onGap;

	private final Runnable onRefresh;

	private final Map<String, Handler> handlers = new ConcurrentHashMap<>();

	private final Queue<Delivery> queue = new ConcurrentLinkedQueue<>();

	private final AtomicInteger queued = new AtomicInteger();

	private final AtomicLong queuedBytes = new AtomicLong();

	private final Runnable dispatch;

	private volatile CompletableFuture<Server> subscribed = new CompletableFuture<>();

	private @Nullable Instance self;

	private boolean isReopened;

	private boolean isDropping;

	EventStream(String application, EventLoop loop, Servers servers, Supplier<Json> json, Consumer<EventGap> onGap,
			Runnable onRefresh) {
		super("events", EventsGrpc::getSubscribeMethod, loop, servers);
		this.source = "/" + URLEncoder.encode(application, StandardCharsets.UTF_8) + "/" + UUID.randomUUID();
		this.application = application;
		this.json = json;
		this.onGap = onGap;
		this.onRefresh = onRefresh;
		this.dispatch = loop.coalescing(this::dispatch);
	}

	/**
	 * Hands the data of each event of a type to the consumer. Call it before the stream
	 * starts.
	 */
	<T> void on(String type, Class<T> dataClass, Consumer<T> consumer) {
		Handler handler = (event) -> consumer.accept(this.json.get().read(event, dataClass).data());
		this.handlers.merge(type, handler, (first, second) -> (event) -> {
			first.handle(event);
			second.handle(event);
		});
	}

	/** Also asks for the events that are sent to this instance alone. */
	void registeredAs(Instance instance) {
		this.loop.execute(() -> {
			this.self = instance;
			sendInterest();
		});
	}

	/** Blocks until the registry has taken the event, and throws if it has not. */
	void publish(String type, String service, Object data) {
		start();
		CompletableFuture<Server> node = this.subscribed;
		if (mode() == Mode.FALLBACK || !EventLoop.await(node, PUBLISH_TIMEOUT)) {
			throw new IllegalStateException(
					"The event '" + type + "' was not sent, since no registry takes events: " + state());
		}
		try {
			// The data is written on its own. As a map's value it would lose the type
			// name that the bus needs.
			RawValue written = new RawValue(new String(this.json.get().write(data), StandardCharsets.UTF_8));
			byte[] event = this.json.get()
				.write(Map.of("specversion", "1.0", "id", UUID.randomUUID().toString(), "source", this.source, "type",
						type, "time", Instant.now().toString(), "datacontenttype", "application/json", "data",
						written));
			EventsGrpc.newBlockingStub(node.join().channel())
				.withDeadlineAfter(PUBLISH_TIMEOUT)
				.publish(PublishRequest.newBuilder()
					.setEvent(ByteString.copyFrom(event))
					.setTarget(Target.newBuilder().setService(service))
					.build());
		}
		catch (IOException | StatusRuntimeException ex) {
			throw new IllegalStateException("The event '" + type + "' may not have been sent: " + ex.getMessage(), ex);
		}
	}

	public void close() {
		end(() -> {
		});
	}

	@Override
	protected void opened() {
		if (this.subscribed.isDone()) {
			this.subscribed = new CompletableFuture<>();
			this.isReopened = true;
		}
		sendInterest();
	}

	@Override
	protected void received(Server server, Delivery delivery) {
		if (delivery.hasSubscribed() && this.subscribed.complete(server)) {
			this.servers.learn(server, delivery.getSubscribed().getNodesList(),
					delivery.getSubscribed().getNodesVouched());
			if (!delivery.getSubscribed().getRefusal().isEmpty()) {
				this.logger.warn("This application gets only the events that are for everyone: "
						+ delivery.getSubscribed().getRefusal());
			}
			if (this.isReopened) {
				enqueue(gap("the stream to the registry was interrupted"));
			}
		}
		else if (delivery.hasEvent() || delivery.hasGap()) {
			boolean isFull = this.queued.get() >= MAX_QUEUED || this.queuedBytes.get() >= MAX_QUEUED_BYTES;
			if (!isFull || !this.isDropping) {
				enqueue(isFull ? gap("the application's listeners have fallen behind") : delivery);
			}
			this.isDropping = isFull;
		}
	}

	private void sendInterest() {
		Interest.Builder interest = Interest.newBuilder()
			.addTypes(REFRESH)
			.addAllTypes(this.handlers.keySet())
			.setService(this.application);
		if (this.self != null) {
			interest.setService(this.self.getService()).addInstances(this.self.getId());
		}
		send(interest.build());
	}

	private void enqueue(Delivery delivery) {
		this.queued.incrementAndGet();
		this.queuedBytes.addAndGet(delivery.getSerializedSize());
		this.queue.add(delivery);
		this.dispatch.run();
	}

	private void dispatch() {
		for (Delivery delivery = this.queue.poll(); delivery != null; delivery = this.queue.poll()) {
			this.queued.decrementAndGet();
			this.queuedBytes.addAndGet(-delivery.getSerializedSize());
			try {
				if (delivery.hasGap()) {
					this.onGap.accept(new EventGap(delivery.getGap().getReason()));
				}
				else {
					handle(delivery.getEvent().toByteArray());
				}
			}
			catch (IOException | RuntimeException ex) {
				this.logger.warn("An event could not be read, or its listener failed", ex);
			}
		}
	}

	private void handle(byte[] event) throws IOException {
		// With nothing else subscribed to there is nothing to read, and the application
		// may have no JSON library.
		Json.Envelope<Object> envelope = this.handlers.isEmpty() ? null : this.json.get().read(event, Object.class);
		if (envelope == null || REFRESH.equals(envelope.type())) {
			this.onRefresh.run();
		}
		else if (!this.source.equals(envelope.source()) && this.handlers.containsKey(envelope.type())) {
			this.handlers.get(envelope.type()).handle(event);
		}
	}

	private static Delivery gap(String reason) {
		return Delivery.newBuilder().setGap(Gap.newBuilder().setReason(reason)).build();
	}

	private record RawValue(@JsonValue @JsonRawValue String json) {
	}

	@FunctionalInterface
	private interface Handler {

		void handle(byte[] event) throws IOException;

	}

}
