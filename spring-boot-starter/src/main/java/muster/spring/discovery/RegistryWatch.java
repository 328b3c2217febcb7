package muster.spring.discovery;

import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

import io.grpc.Status;
import muster.registry.v1.InstanceOuterClass.Listing;
import muster.registry.v1.RegistryGrpc;
import muster.registry.v1.RegistryOuterClass.Acknowledgement;
import muster.registry.v1.RegistryOuterClass.Ping;
import muster.registry.v1.RegistryOuterClass.ServiceUpdate;
import muster.registry.v1.RegistryOuterClass.WatchRequest;
import muster.registry.v1.RegistryOuterClass.WatchResponse;
import muster.registry.v1.RegistryOuterClass.Watcher;
import muster.spring.net.EventLoop;
import muster.spring.net.Mode;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;
import org.jspecify.annotations.Nullable;

import org.springframework.cloud.client.ServiceInstance;

/**
 * Follows the services that the application asks for, and acknowledges each drain once
 * its calls have been sent.
 */
public final class RegistryWatch extends ReconnectingStream<WatchRequest, WatchResponse> implements AutoCloseable {

	private static final String ALL = "*";

	private static final Duration PING_INTERVAL = Duration.ofSeconds(3);

	/**
	 * Covers the moment between a balancer's pick and the start of the call, which
	 * nothing reports.
	 */
	private static final Duration PICK_GRACE = Duration.ofMillis(100);

	private static final Duration ACKNOWLEDGE_POLL = Duration.ofMillis(20);

	private final String id = UUID.randomUUID().toString();

	private final String application;

	private final Map<String, Roster> rosters = new ConcurrentHashMap<>();

	private final Set<String> subscribed = ConcurrentHashMap.newKeySet();

	private final CompletableFuture<Void> caughtUp = new CompletableFuture<>();

	private final Map<String, Unacknowledged> unacknowledged = new HashMap<>();

	/** The services that this stream has not mentioned yet. */
	private final Set<String> unmentioned = new HashSet<>();

	private final Runnable onChange;

	private volatile @Nullable Fallback fallback;

	private volatile boolean unavailable;

	private boolean pinging;

	/** {@code onChange} runs on the loop after any service has changed. */
	public RegistryWatch(String application, EventLoop loop, Servers servers, Runnable onChange) {
		super("discovery", RegistryGrpc::getWatchMethod, loop, servers);
		this.application = application;
		this.onChange = onChange;
	}

	/** Follows a service from now on. Its roster is empty until it has settled. */
	public Roster follow(String service) {
		String name = service.toLowerCase(Locale.ROOT);
		Roster roster = roster(name);
		subscribe(name);
		return roster;
	}

	/**
	 * Completes when the roster has its first list, or that is known not to be coming.
	 */
	public CompletableFuture<Roster> settled(Roster roster) {
		return roster.settled.thenApply((settled) -> roster);
	}

	/** Follows every service from now on, and lists those that have instances. */
	CompletableFuture<List<String>> services() {
		subscribe(ALL);
		return this.caughtUp.thenApply((settled) -> {
			Set<String> names = new TreeSet<>();
			this.rosters.forEach((name, roster) -> {
				if (!roster.callable().isEmpty()) {
					names.add(name);
				}
			});
			if (isFallingBack()) {
				names.addAll(this.fallback.services());
			}
			return List.copyOf(names);
		});
	}

	/** The instance that a URI leads to, among the services that are followed. */
	public Optional<ServiceInstance> instanceAt(URI uri) {
		return this.rosters.values().stream().flatMap((roster) -> roster.at(uri).stream()).findAny();
	}

	/** Whether any followed service has an instance on the host. */
	public boolean listsHost(String host) {
		return this.rosters.values().stream().anyMatch((roster) -> roster.hasHost(host));
	}

	public void fallBackOn(Fallback fallback) {
		this.fallback = fallback;
	}

	/** Takes the lists that the fallback has now. */
	public void fallbackChanged() {
		this.loop.execute(() -> {
			if (isFallingBack()) {
				this.rosters.forEach(this::fillFromFallback);
				this.caughtUp.complete(null);
				this.onChange.run();
			}
		});
	}

	private boolean isFallingBack() {
		return this.fallback != null && mode() == Mode.FALLBACK;
	}

	private void fillFromFallback(String name, Roster roster) {
		this.fallback.instances(name).ifPresent((listings) -> {
			roster.applyFallback(listings);
			roster.settled.complete(null);
		});
	}

	private Roster roster(String name) {
		// Eureka's client gives names in upper case, and a gateway's generated routes
		// depend on that.
		return this.rosters.computeIfAbsent(name,
				(key) -> new Roster((this.fallback != null) ? name.toUpperCase(Locale.ROOT) : name, System::nanoTime));
	}

	private void subscribe(String name) {
		if (this.subscribed.contains(name) || !this.subscribed.add(name)) {
			return;
		}
		CompletableFuture<Void> settled = ALL.equals(name) ? this.caughtUp : roster(name).settled;
		settled.completeOnTimeout(null, 10, TimeUnit.SECONDS);
		this.loop.execute(() -> {
			send(WatchRequest.newBuilder().setSubscribe(name).build());
			if (isFallingBack()) {
				if (!ALL.equals(name)) {
					fillFromFallback(name, roster(name));
				}
			}
			else if (this.unavailable) {
				settled.complete(null);
			}
		});
		start();
	}

	@Override
	protected void opened() {
		this.pinging = false;
		this.unmentioned.addAll(this.rosters.keySet());
		this.unacknowledged.values().forEach((waiting) -> waiting.acknowledgement = null);
		send(WatchRequest.newBuilder()
			.setWatcher(Watcher.newBuilder().setName(this.application).setId(this.id))
			.build());
		this.subscribed.forEach((name) -> send(WatchRequest.newBuilder().setSubscribe(name).build()));
	}

	@Override
	protected void received(Server server, WatchResponse response) {
		if (!this.pinging) {
			this.pinging = true;
			this.unavailable = false;
			pingEvery(PING_INTERVAL, WatchRequest.newBuilder().setPing(Ping.getDefaultInstance()).build());
		}
		switch (response.getResponseCase()) {
			case UPDATE -> update(server.hasCredentials() ? response.getUpdate() : unvouched(response.getUpdate()));
			case NODES ->
				this.servers.learn(server, response.getNodes().getUrlsList(), response.getNodes().getVouched());
			case REFUSAL -> {
				String service = response.getRefusal().getService();
				this.logger.warn("The registry will not list '" + service + "': " + response.getRefusal().getReason());
				(ALL.equals(service) ? this.caughtUp : roster(service).settled).complete(null);
			}
			case CAUGHT_UP -> {
				this.unmentioned.removeAll(this.subscribed);
				this.unmentioned
					.forEach((name) -> roster(name).apply(ServiceUpdate.newBuilder().setSnapshot(true).build()));
				this.unmentioned.clear();
				this.caughtUp.complete(null);
			}
			default -> {
				// A pong, or a response from a later version of the contract.
			}
		}
	}

	@Override
	protected void unavailable(Status status) {
		this.unavailable = true;
		if (!isFallingBack()) {
			this.rosters.values().forEach((roster) -> roster.settled.complete(null));
			this.caughtUp.complete(null);
		}
	}

	/**
	 * A node that was not given the credentials may not decide which instances get them.
	 */
	private static ServiceUpdate unvouched(ServiceUpdate update) {
		List<Listing> listings = update.getListingsList()
			.stream()
			.map((listing) -> listing.toBuilder().clearVouched().clearRestricted().build())
			.toList();
		return update.toBuilder().clearListings().addAllListings(listings).build();
	}

	private void update(ServiceUpdate update) {
		String service = update.getService();
		Roster roster = roster(service);
		List<Traffic> leaving = roster.apply(update);
		roster.settled.complete(null);
		this.unmentioned.remove(service);
		this.onChange.run();

		// An acknowledgement covers all earlier updates, so it also waits for what they
		// took out of service.
		Unacknowledged earlier = this.unacknowledged.get(service);
		Unacknowledged waiting = (earlier != null) ? earlier : new Unacknowledged();
		waiting.acknowledgement = Acknowledgement.newBuilder()
			.setService(service)
			.setRevision(update.getRevision())
			.build();
		if (!leaving.isEmpty()) {
			waiting.leaving.addAll(leaving);
			waiting.notBefore = System.nanoTime() + PICK_GRACE.toNanos();
		}
		if (earlier == null) {
			this.unacknowledged.put(service, waiting);
			acknowledgeOnceSent(service, waiting);
		}
	}

	private void acknowledgeOnceSent(String service, Unacknowledged waiting) {
		long now = System.nanoTime();
		if (now - waiting.notBefore < 0 || !waiting.leaving.stream().allMatch((traffic) -> traffic.hasSentAll(now))) {
			this.loop.schedule(ACKNOWLEDGE_POLL, () -> acknowledgeOnceSent(service, waiting));
			return;
		}
		this.unacknowledged.remove(service);
		if (waiting.acknowledgement != null) {
			send(WatchRequest.newBuilder().setAcknowledge(waiting.acknowledgement).build());
		}
	}

	/**
	 * Unsubscribes first. The registry takes a watcher that only disappears for one that
	 * is cut off, and drains wait for it.
	 */
	@Override
	public void close() {
		EventLoop.await(end(
				() -> this.subscribed.forEach((name) -> send(WatchRequest.newBuilder().setUnsubscribe(name).build()))),
				CLOSE_TIMEOUT);
	}

	private static final class Unacknowledged {

		private final List<Traffic> leaving = new ArrayList<>();

		private long notBefore = System.nanoTime();

		/** A revision means nothing on a later stream. */
		private @Nullable Acknowledgement acknowledgement;

	}

}
