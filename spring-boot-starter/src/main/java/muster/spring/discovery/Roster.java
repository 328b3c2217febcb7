package muster.spring.discovery;

import java.net.URI;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;

import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Listing;
import muster.registry.v1.InstanceOuterClass.Status;
import muster.registry.v1.RegistryOuterClass.Removal;
import muster.registry.v1.RegistryOuterClass.ServiceUpdate;

import org.springframework.cloud.client.DefaultServiceInstance;
import org.springframework.cloud.client.ServiceInstance;

/**
 * One service's instances. An instance that vanishes without a cancel may only be cut off
 * from the registry, or the registry may have restarted, so it is kept until a call to it
 * fails or none has succeeded for a while.
 */
public final class Roster {

	static final long KEPT_NANOS = TimeUnit.SECONDS.toNanos(30);

	/** Long enough for the registry to notice a crash. */
	static final long SKIPPED_NANOS = TimeUnit.SECONDS.toNanos(10);

	/** Completes when the first list has come, or is known not to be coming. */
	final CompletableFuture<Void> settled = new CompletableFuture<>();

	private final String serviceId;

	private final LongSupplier clock;

	private final Map<String, Member> members = new TreeMap<>();

	private final Map<String, Traffic> traffic = new ConcurrentHashMap<>();

	private volatile Snapshot snapshot;

	Roster(String serviceId, LongSupplier clock) {
		this.serviceId = serviceId;
		this.clock = clock;
		this.snapshot = rebuild();
	}

	/** The instances to call. It is the same list object until they change. */
	public List<ServiceInstance> callable() {
		Snapshot current = this.snapshot;
		return ((this.clock.getAsLong() - current.expires() < 0) ? current : rebuild()).callable();
	}

	/** The instances that are up, as the registry describes them. */
	public synchronized List<Listing> listings() {
		return this.members.values().stream().filter(Member::isUp).map(Member::listing).toList();
	}

	/** The instance at the address of a URI. */
	synchronized Optional<ServiceInstance> at(URI uri) {
		return this.members.values()
			.stream()
			.map(Member::instance)
			.filter((instance) -> instance.getPort() == uri.getPort() && instance.getHost().equals(uri.getHost()))
			.findAny();
	}

	boolean hasHost(String host) {
		return this.snapshot.hosts().contains(host);
	}

	/** The URL that a listed instance is called at. */
	public static String urlOf(Listing listing) {
		Instance instance = listing.getInstance();
		String host = instance.getHost().contains(":") ? "[" + instance.getHost() + "]" : instance.getHost();
		return (instance.getSecurePort() != 0) ? "https://" + host + ":" + instance.getSecurePort()
				: "http://" + host + ":" + instance.getPort();
	}

	public void callStarted(ServiceInstance instance) {
		Traffic calls = this.traffic.get(addressOf(instance));
		if (calls != null) {
			calls.started(this.clock.getAsLong());
		}
	}

	public void callEnded(ServiceInstance instance, boolean answered) {
		Traffic calls = this.traffic.get(addressOf(instance));
		if (calls != null) {
			calls.ended();
			if (answered) {
				calls.lastSuccess = this.clock.getAsLong();
			}
		}
	}

	/**
	 * Leaves out an instance whose connection has failed, and returns whether there is
	 * another that has not failed.
	 */
	public synchronized boolean skip(ServiceInstance instance) {
		String address = addressOf(instance);
		Traffic calls = this.traffic.get(address);
		if (calls != null) {
			calls.skippedUntil = this.clock.getAsLong() + SKIPPED_NANOS;
			this.members.values()
				.removeIf((member) -> member.origin() == Origin.KEPT && member.address().equals(address));
		}
		return rebuild().hasWorking();
	}

	/**
	 * Applies the registry's update, and returns the traffic to each instance that it
	 * took out of service.
	 */
	synchronized List<Traffic> apply(ServiceUpdate update) {
		Set<String> wasUp = upAddresses();
		Map<String, Traffic> before = new HashMap<>(this.traffic);
		if (update.getSnapshot()) {
			List.copyOf(this.members.keySet()).forEach(this::keep);
		}
		for (Removal removal : update.getRemovalsList()) {
			if (removal.getLapsed()) {
				keep(removal.getId());
			}
			else {
				this.members.remove(removal.getId());
			}
		}
		list(update.getListingsList(), Origin.MUSTER);
		wasUp.removeAll(upAddresses());
		return wasUp.stream().map(before::get).toList();
	}

	/**
	 * Takes a list from Spring's own client. What Muster listed is kept, since it may not
	 * have registered there yet.
	 */
	synchronized void applyFallback(List<Listing> listings) {
		this.members.values().removeIf((member) -> member.origin() == Origin.FALLBACK);
		List.copyOf(this.members.keySet()).forEach(this::keep);
		list(listings, Origin.FALLBACK);
	}

	private void keep(String id) {
		Member member = this.members.remove(id);
		if (member == null || !member.isUp()) {
			return;
		}
		Traffic calls = this.traffic.get(member.address());
		long now = this.clock.getAsLong();
		if (calls.skippedUntil - now <= 0) {
			if (member.origin() != Origin.KEPT) {
				calls.lastSuccess = now;
			}
			this.members.put(id, new Member(member.listing(), member.instance(), Origin.KEPT));
		}
	}

	private void list(List<Listing> listings, Origin origin) {
		long now = this.clock.getAsLong();
		Set<String> listed = new HashSet<>();
		for (Listing listing : listings) {
			Member member = new Member(listing, toServiceInstance(listing.getInstance()), origin);
			Member earlier = this.members.put(listing.getInstance().getId(), member);
			Traffic calls = this.traffic.computeIfAbsent(member.address(), (address) -> new Traffic(now));
			if (origin == Origin.MUSTER && (earlier == null || !earlier.isUp()
					|| (earlier.listing().getSuspect() && !listing.getSuspect()))) {
				calls.skippedUntil = now;
			}
			listed.add(member.address());
		}
		this.members.values().removeIf((member) -> member.origin() == Origin.KEPT && listed.contains(member.address()));
		rebuild();
	}

	private synchronized Snapshot rebuild() {
		long now = this.clock.getAsLong();
		this.members.values()
			.removeIf((member) -> member.origin() == Origin.KEPT
					&& now - this.traffic.get(member.address()).lastSuccess >= KEPT_NANOS);
		this.traffic.keySet()
			.retainAll(this.members.values().stream().map(Member::address).collect(Collectors.toSet()));
		List<ServiceInstance> working = new ArrayList<>();
		List<ServiceInstance> skipped = new ArrayList<>();
		long lifetime = TimeUnit.DAYS.toNanos(1);
		for (Member member : this.members.values()) {
			Traffic calls = this.traffic.get(member.address());
			long skippedFor = calls.skippedUntil - now;
			if (member.isUp()) {
				((skippedFor > 0) ? skipped : working).add(member.instance());
			}
			if (skippedFor > 0) {
				lifetime = Math.min(lifetime, skippedFor);
			}
			if (member.origin() == Origin.KEPT) {
				lifetime = Math.min(lifetime, calls.lastSuccess + KEPT_NANOS - now);
			}
		}
		Set<String> hosts = this.members.values()
			.stream()
			.map((member) -> member.instance().getHost())
			.collect(Collectors.toSet());
		// If every instance has failed, one of them is still a better bet than none.
		this.snapshot = new Snapshot(List.copyOf(working.isEmpty() ? skipped : working), !working.isEmpty(), hosts,
				now + lifetime);
		return this.snapshot;
	}

	private Set<String> upAddresses() {
		return this.members.values()
			.stream()
			.filter(Member::isUp)
			.map(Member::address)
			.collect(Collectors.toCollection(HashSet::new));
	}

	private ServiceInstance toServiceInstance(Instance instance) {
		Map<String, String> metadata = new LinkedHashMap<>(instance.getMetadataMap());
		if (!instance.getZone().isEmpty()) {
			metadata.put("zone", instance.getZone());
		}
		if (!instance.getVersion().isEmpty()) {
			metadata.put("version", instance.getVersion());
		}
		if (instance.hasWeight()) {
			metadata.put("weight", Integer.toUnsignedString(instance.getWeight()));
		}
		boolean secure = instance.getSecurePort() != 0;
		return new DefaultServiceInstance(instance.getId(), this.serviceId, instance.getHost(),
				secure ? instance.getSecurePort() : instance.getPort(), secure, metadata);
	}

	private static String addressOf(ServiceInstance instance) {
		return instance.getHost() + ":" + instance.getPort();
	}

	/** Who lists an instance. Nobody lists one that is kept. */
	private enum Origin {

		MUSTER, FALLBACK, KEPT

	}

	private record Member(Listing listing, ServiceInstance instance, Origin origin) {

		boolean isUp() {
			Instance reported = this.listing.getInstance();
			return reported.getStatus() == Status.STATUS_UP && (!reported.hasWeight() || reported.getWeight() != 0);
		}

		String address() {
			return addressOf(this.instance);
		}

	}

	private record Snapshot(List<ServiceInstance> callable, boolean hasWorking, Set<String> hosts, long expires) {
	}

}
