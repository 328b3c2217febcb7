package muster.spring.eureka;

import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

import com.netflix.appinfo.ApplicationInfoManager;
import com.netflix.appinfo.InstanceInfo;
import com.netflix.appinfo.InstanceInfo.InstanceStatus;
import com.netflix.discovery.EurekaClient;
import com.netflix.discovery.EurekaClientConfig;
import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Listing;
import muster.registry.v1.InstanceOuterClass.Status;
import muster.spring.discovery.Fallback;
import muster.spring.discovery.RegistryClient;
import muster.spring.net.EventLoop;
import muster.spring.net.Mode;
import muster.spring.registration.InstanceDescriber;
import muster.spring.registration.MusterRegistration;
import org.jspecify.annotations.Nullable;

import org.springframework.context.ApplicationEventPublisher;
import org.springframework.util.ReflectionUtils;

/**
 * Starts and stops real Eureka clients. While the registry speaks no gRPC, one polls it
 * and another registers there. The first also runs once the application's own code has
 * read from its {@link EurekaClient}.
 */
final class EurekaBridge implements Fallback, AutoCloseable {

	private final RegistryClient registry;

	private final MusterRegistration registration;

	private final EurekaInstanceDescriber describer;

	private final EurekaClientConfig config;

	private final ClientFactory factory;

	private final Runnable onPoll;

	private final Runnable reconcile;

	private volatile @Nullable EurekaClient poller;

	private volatile boolean applicationReads;

	private volatile boolean closed;

	private @Nullable EurekaClient registrant;

	EurekaBridge(EventLoop loop, RegistryClient registry, MusterRegistration registration,
			EurekaInstanceDescriber describer, EurekaClientConfig config, ClientFactory factory, Runnable onPoll) {
		this.registry = registry;
		this.registration = registration;
		this.describer = describer;
		this.config = config;
		this.factory = factory;
		this.onPoll = onPoll;
		this.reconcile = loop.coalescing(this::reconcile);
	}

	void start() {
		this.describer.followStatus(this.registration::update);
		this.registry.watch().fallBackOn(this);
		this.registry.servers().onModeChange((mode) -> this.reconcile.run());
		this.registration.onChange((instance) -> this.reconcile.run());
		this.reconcile.run();
	}

	Optional<EurekaClient> pollerForApplication() {
		if (this.poller == null || !this.applicationReads) {
			this.applicationReads = true;
			reconcile();
		}
		return Optional.ofNullable(this.poller);
	}

	void override(@Nullable InstanceStatus status) {
		this.describer.override(status);
		this.registration.update();
	}

	Optional<InstanceInfo> ownInfo() {
		return this.registration.current().map(this.describer::toInfo);
	}

	@Override
	public Optional<List<Listing>> instances(String service) {
		return Optional.ofNullable(this.poller)
			.map((client) -> client.getInstancesByVipAddress(service, false)
				.stream()
				.map(EurekaBridge::toListing)
				.toList());
	}

	@Override
	public List<String> services() {
		return Stream.ofNullable(this.poller)
			.flatMap((client) -> client.getApplications().getRegisteredApplications().stream())
			.filter((application) -> !application.getInstances().isEmpty())
			.map((application) -> application.getName().toLowerCase(Locale.ROOT))
			.toList();
	}

	@Override
	public void close() {
		this.closed = true;
		reconcile();
	}

	private synchronized void reconcile() {
		boolean fallback = !this.closed && this.registry.servers().mode() == Mode.FALLBACK;
		reconcileRegistrant(fallback ? ownInfo().orElse(null) : null);
		boolean polls = !this.closed && this.config.shouldFetchRegistry() && (fallback || this.applicationReads);
		if (polls && this.poller == null) {
			this.poller = this.factory.create(this.describer.manager(),
					restricted(this.config, false, true, () -> false), (event) -> polled());
		}
		else if (!polls && this.poller != null) {
			this.poller.shutdown();
			this.poller = null;
		}
		this.registry.watch().fallbackChanged();
	}

	private void reconcileRegistrant(@Nullable InstanceInfo wanted) {
		if (wanted == null) {
			if (this.registrant != null) {
				this.registrant.shutdown();
				this.registrant = null;
			}
			return;
		}
		InstanceStatus status = wanted.getStatus();
		if (this.registrant == null) {
			// The client registers at once only when its status changes.
			wanted.setStatus(InstanceStatus.STARTING);
			ApplicationInfoManager manager = new ApplicationInfoManager(
					this.describer.manager().getEurekaInstanceConfig(), wanted);
			// When Muster is back, a cancel would end the lease that the stream has just
			// taken.
			this.registrant = this.factory.create(manager,
					restricted(this.config, true, false, () -> this.closed && this.config.shouldUnregisterOnShutdown()),
					(event) -> {
					});
		}
		this.registrant.getApplicationInfoManager().registerAppMetadata(wanted.getMetadata());
		this.registrant.getApplicationInfoManager().setInstanceStatus(status);
	}

	private void polled() {
		this.registry.watch().fallbackChanged();
		if (this.applicationReads && this.poller != null) {
			this.onPoll.run();
		}
	}

	private static Listing toListing(InstanceInfo info) {
		Instance.Builder instance = Instance.newBuilder()
			.setId(info.getId())
			.setHost(info.getHostName())
			.setPort(info.getPort())
			.setSecurePort(info.isPortEnabled(InstanceInfo.PortType.SECURE) ? info.getSecurePort() : 0)
			.setStatus(Status.valueOf("STATUS_" + info.getStatus()));
		return Listing.newBuilder().setInstance(InstanceDescriber.withMetadata(instance, info.getMetadata())).build();
	}

	/** The application's settings, for a client that does only part of the work. */
	static EurekaClientConfig restricted(EurekaClientConfig config, boolean registers, boolean fetches,
			BooleanSupplier unregisters) {
		return (EurekaClientConfig) Proxy.newProxyInstance(EurekaClientConfig.class.getClassLoader(),
				new Class<?>[] { EurekaClientConfig.class }, (proxy, method, arguments) -> switch (method.getName()) {
					case "shouldRegisterWithEureka" -> registers;
					case "shouldFetchRegistry" -> fetches;
					case "shouldUnregisterOnShutdown" -> unregisters.getAsBoolean();
					default -> ReflectionUtils.invokeMethod(method, config, arguments);
				});
	}

	@FunctionalInterface
	interface ClientFactory {

		EurekaClient create(ApplicationInfoManager manager, EurekaClientConfig config,
				ApplicationEventPublisher publisher);

	}

}
