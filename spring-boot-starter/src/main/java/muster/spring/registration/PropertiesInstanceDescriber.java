package muster.spring.registration;

import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

import muster.registry.v1.InstanceOuterClass.Instance;
import muster.spring.MusterAutoConfiguration;

import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.core.env.Environment;

/**
 * Reads the {@code eureka.instance} keys, for an application that has no Eureka client to
 * do so.
 */
final class PropertiesInstanceDescriber implements InstanceDescriber {

	private final Environment environment;

	PropertiesInstanceDescriber(Environment environment) {
		this.environment = environment;
	}

	@Override
	public Optional<Instance.Builder> describe() {
		Binder binder = Binder.get(this.environment);
		Keys keys = binder.bindOrCreate("eureka.instance", Keys.class);
		Integer port = (keys.securePortEnabled() ? keys.securePort() : keys.nonSecurePort())
			.orElse(this.environment.getProperty("local.server.port", Integer.class));
		boolean registers = Stream
			.of("eureka.client.register-with-eureka", "spring.cloud.service-registry.auto-registration.enabled")
			.allMatch((key) -> binder.bind(key, Boolean.class).orElse(true));
		if (port == null || !registers) {
			return Optional.empty();
		}
		String ip = keys.ipAddress()
			.orElseGet(() -> this.environment.getRequiredProperty("spring.cloud.client.ip-address"));
		String hostname = keys.hostname()
			.orElseGet(() -> this.environment.getRequiredProperty("spring.cloud.client.hostname"));
		String service = keys.appname().orElseGet(() -> MusterAutoConfiguration.applicationName(this.environment));
		Instance.Builder instance = Instance.newBuilder()
			.setService(service)
			.setId(keys.instanceId().orElse(hostname + ":" + service + ":" + port))
			.setHost(keys.preferIpAddress() ? ip : hostname)
			.setIp(ip);
		boolean servesTls = binder.bind("server.ssl.enabled", Boolean.class)
			.orElseGet(() -> Stream.of("bundle", "key-store", "certificate")
				.anyMatch((key) -> this.environment.containsProperty("server.ssl." + key)));
		if (keys.securePortEnabled() || (servesTls && keys.nonSecurePort().isEmpty())) {
			instance.setSecurePort(port);
		}
		else {
			instance.setPort(port);
		}
		keys.virtualHostName().ifPresent((name) -> instance.putMetadata("eureka.vipAddress", name));
		return Optional.of(InstanceDescriber.withMetadata(instance, keys.metadataMap()));
	}

	record Keys(@DefaultValue Optional<String> appname, @DefaultValue Optional<String> instanceId,
			@DefaultValue Optional<String> hostname, @DefaultValue Optional<String> ipAddress,
			@DefaultValue Optional<String> virtualHostName, boolean preferIpAddress,
			@DefaultValue Optional<Integer> nonSecurePort, @DefaultValue Optional<Integer> securePort,
			boolean securePortEnabled, @DefaultValue Map<String, String> metadataMap) {
	}

}
