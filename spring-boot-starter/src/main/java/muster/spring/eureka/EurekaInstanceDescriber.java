package muster.spring.eureka;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.IntUnaryOperator;

import com.netflix.appinfo.AmazonInfo;
import com.netflix.appinfo.ApplicationInfoManager;
import com.netflix.appinfo.InstanceInfo;
import com.netflix.appinfo.InstanceInfo.InstanceStatus;
import com.netflix.discovery.EurekaClientConfig;
import com.netflix.discovery.StatusChangeEvent;
import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Status;
import muster.spring.registration.InstanceDescriber;
import org.jspecify.annotations.Nullable;

import org.springframework.core.env.Environment;

/** Describes this instance as Spring's Eureka client would, from the same beans. */
final class EurekaInstanceDescriber implements InstanceDescriber {

	private final ApplicationInfoManager manager;

	private final EurekaClientConfig clientConfig;

	private final Environment environment;

	private final InstanceInfo info;

	private volatile InstanceStatus chosen;

	private volatile @Nullable InstanceStatus override;

	EurekaInstanceDescriber(ApplicationInfoManager manager, EurekaClientConfig clientConfig, Environment environment) {
		this.manager = manager;
		this.clientConfig = clientConfig;
		this.environment = environment;
		this.info = manager.getInfo();
		this.chosen = this.info.getStatus();
	}

	/**
	 * Follows the status that Spring or the application sets, and runs {@code changed}
	 * after each change.
	 */
	void followStatus(Runnable changed) {
		this.manager.registerStatusChangeListener(new ApplicationInfoManager.StatusChangeListener() {

			@Override
			public String getId() {
				return "muster";
			}

			@Override
			public void notify(StatusChangeEvent event) {
				// At each refresh Spring sets DOWN and then UP, though the application
				// serves all the while.
				if (StackWalker.getInstance()
					.walk((frames) -> frames
						.noneMatch((frame) -> frame.getClassName().endsWith("$EurekaClientConfigurationRefresher")))) {
					EurekaInstanceDescriber.this.chosen = event.getStatus();
					changed.run();
				}
			}

		});
	}

	void override(@Nullable InstanceStatus status) {
		this.override = status;
	}

	@Override
	public Optional<Instance.Builder> describe() {
		if (!this.clientConfig.shouldRegisterWithEureka()) {
			return Optional.empty();
		}
		int realPort = this.environment.getProperty("local.server.port", Integer.class, 0);
		IntUnaryOperator orRealPort = (port) -> (port != 0) ? port : realPort;
		Instance.Builder instance = Instance.newBuilder()
			.setService(this.info.getAppName())
			.setId(InstanceDescriber.withRealPort(this.info.getId(), realPort))
			.setHost(this.info.getHostName())
			.setIp(this.info.getIPAddr())
			.setPort(this.info.isPortEnabled(InstanceInfo.PortType.UNSECURE)
					? orRealPort.applyAsInt(this.info.getPort()) : 0)
			.setSecurePort(this.info.isPortEnabled(InstanceInfo.PortType.SECURE)
					? orRealPort.applyAsInt(this.info.getSecurePort()) : 0)
			.setStatus(Status.valueOf("STATUS_" + Objects.requireNonNullElse(this.override, this.chosen)));
		Map<String, String> metadata = new HashMap<>(this.info.getMetadata());
		metadata.putAll(this.manager.getEurekaInstanceConfig().getMetadataMap());
		if (this.info.getDataCenterInfo() instanceof AmazonInfo amazon) {
			metadata.putIfAbsent("zone", amazon.get(AmazonInfo.MetaDataKey.availabilityZone));
		}
		// The registry shows these to Eureka's clients as the fields of the same names.
		BiConsumer<String, String> field = (name, value) -> metadata.put("eureka." + name,
				(value != null) ? value.replaceFirst(":0/", ":" + realPort + "/") : null);
		field.accept("vipAddress", this.info.getVIPAddress());
		field.accept("secureVipAddress", this.info.getSecureVipAddress());
		field.accept("homePageUrl", this.info.getHomePageUrl());
		field.accept("statusPageUrl", this.info.getStatusPageUrl());
		field.accept("healthCheckUrl", this.info.getHealthCheckUrl());
		field.accept("secureHealthCheckUrl", this.info.getSecureHealthCheckUrl());
		return Optional.of(InstanceDescriber.withMetadata(instance, metadata));
	}

	/** The registered instance in Eureka's form. */
	InstanceInfo toInfo(Instance instance) {
		Map<String, String> metadata = new ConcurrentHashMap<>(instance.getMetadataMap());
		metadata.keySet().removeIf((key) -> key.startsWith("eureka."));
		InstanceInfo.Builder copy = new InstanceInfo.Builder(new InstanceInfo(this.info))
			.setInstanceId(instance.getId())
			.setMetadata(metadata)
			.setStatus(InstanceStatus.toEnum(instance.getStatus().name().substring("STATUS_".length())));
		if (instance.getPort() != 0) {
			copy.setPort(instance.getPort());
		}
		if (instance.getSecurePort() != 0) {
			copy.setSecurePort(instance.getSecurePort());
		}
		return copy.build();
	}

	ApplicationInfoManager manager() {
		return this.manager;
	}

}
