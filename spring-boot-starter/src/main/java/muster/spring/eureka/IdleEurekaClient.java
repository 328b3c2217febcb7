package muster.spring.eureka;

import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;

import com.netflix.appinfo.ApplicationInfoManager;
import com.netflix.appinfo.InstanceInfo;
import com.netflix.appinfo.InstanceInfo.InstanceStatus;
import com.netflix.discovery.EurekaClient;
import com.netflix.discovery.EurekaClientConfig;
import com.netflix.discovery.shared.Applications;
import com.netflix.discovery.shared.transport.jersey.TransportClientFactories;
import org.jspecify.annotations.Nullable;

import org.springframework.cloud.netflix.eureka.CloudEurekaClient;
import org.springframework.context.ApplicationEventPublisher;

/**
 * The application's {@link EurekaClient} bean. It neither registers nor polls. Spring
 * Cloud's own beans get empty lists from it, while the first lookup by any other code
 * starts a client that polls.
 */
final class IdleEurekaClient extends CloudEurekaClient {

	private static final StackWalker STACK = StackWalker.getInstance(StackWalker.Option.SHOW_HIDDEN_FRAMES);

	/** Null while the superclass's constructor runs. */
	private final @Nullable Supplier<EurekaBridge> bridge;

	IdleEurekaClient(ApplicationInfoManager manager, EurekaClientConfig config, TransportClientFactories<?> transports,
			ApplicationEventPublisher publisher, Supplier<EurekaBridge> bridge) {
		super(manager, EurekaBridge.restricted(config, false, false, () -> false), transports, publisher);
		this.bridge = bridge;
	}

	@Override
	public Applications getApplications() {
		return poller().map(EurekaClient::getApplications).orElseGet(super::getApplications);
	}

	@Override
	public Applications getApplications(String serviceUrl) {
		return poller().map((client) -> client.getApplications(serviceUrl)).orElseGet(super::getApplications);
	}

	@Override
	public Applications getApplicationsForARegion(String region) {
		return poller().map((client) -> client.getApplicationsForARegion(region)).orElseGet(super::getApplications);
	}

	@Override
	public List<InstanceInfo> getInstancesByVipAddress(String vip, boolean secure, String region) {
		return poller().map((client) -> client.getInstancesByVipAddress(vip, secure, region)).orElseGet(List::of);
	}

	@Override
	public InstanceInfo getNextServerFromEureka(String vip, boolean secure) {
		return poller().map((client) -> client.getNextServerFromEureka(vip, secure))
			.orElseGet(() -> super.getNextServerFromEureka(vip, secure));
	}

	@Override
	public InstanceStatus getInstanceRemoteStatus() {
		return poller().map(EurekaClient::getInstanceRemoteStatus).orElse(InstanceStatus.UNKNOWN);
	}

	/** This and the next two serve {@code /actuator/serviceregistry}. */
	@Override
	public void setStatus(InstanceStatus status, InstanceInfo info) {
		this.bridge.get().override(status);
	}

	@Override
	public void cancelOverrideStatus(InstanceInfo info) {
		this.bridge.get().override(null);
	}

	@Override
	public InstanceInfo getInstanceInfo(String application, String id) {
		if (id.equals(getApplicationInfoManager().getInfo().getId())) {
			return this.bridge.get().ownInfo().orElse(null);
		}
		return Optional.ofNullable(getApplication(application)).map((found) -> found.getByInstanceId(id)).orElse(null);
	}

	/** Tells the listeners that the application has registered here. */
	void polled() {
		onCacheRefreshed();
	}

	private Optional<EurekaClient> poller() {
		boolean isApplication = this.bridge != null && STACK.walk((frames) -> frames
			.map(StackWalker.StackFrame::getClassName)
			.filter((name) -> !name.startsWith("com.netflix.") && !name.startsWith("org.springframework.cloud.netflix.")
					&& !name.startsWith("muster.spring.") && !name.startsWith("java."))
			.findFirst()
			.filter((name) -> !name.startsWith("org.springframework.") && !name.startsWith("reactor."))
			.isPresent());
		return isApplication ? this.bridge.get().pollerForApplication() : Optional.empty();
	}

}
