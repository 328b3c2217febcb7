package muster.spring.eureka;

import com.netflix.appinfo.ApplicationInfoManager;
import com.netflix.appinfo.HealthCheckHandler;
import com.netflix.appinfo.InstanceInfo;
import com.netflix.discovery.AbstractDiscoveryClientOptionalArgs;
import com.netflix.discovery.EurekaClient;
import com.netflix.discovery.EurekaClientConfig;
import com.netflix.discovery.endpoint.EndpointUtils;
import com.netflix.discovery.shared.transport.jersey.TransportClientFactories;
import muster.spring.discovery.MusterDiscoveryAutoConfiguration;
import muster.spring.discovery.RegistryClient;
import muster.spring.discovery.RegistryUrls;
import muster.spring.net.EventLoop;
import muster.spring.registration.HealthCheck;
import muster.spring.registration.MusterRegistration;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.cloud.netflix.eureka.CloudEurekaClient;
import org.springframework.cloud.netflix.eureka.EurekaClientAutoConfiguration;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.core.env.Environment;
import org.springframework.util.function.SingletonSupplier;

/**
 * Takes the settings of Spring's Eureka client, where the application has one, and keeps
 * that client for when it is needed.
 */
@AutoConfiguration(after = MusterDiscoveryAutoConfiguration.class, before = EurekaClientAutoConfiguration.class)
@ConditionalOnClass({ EurekaClient.class, CloudEurekaClient.class })
@ConditionalOnBean(RegistryClient.class)
public class MusterEurekaAutoConfiguration {

	@Bean
	RegistryUrls musterRegistryUrls(EurekaClientConfig config, ApplicationInfoManager manager) {
		InstanceInfo self = manager.getInfo();
		String zone = InstanceInfo.getZone(config.getAvailabilityZones(config.getRegion()), self);
		return () -> EndpointUtils.getDiscoveryServiceUrls(config, zone,
				new EndpointUtils.InstanceInfoBasedUrlRandomizer(self));
	}

	@Bean
	EurekaInstanceDescriber musterInstanceDescriber(ApplicationInfoManager manager, EurekaClientConfig config,
			Environment environment) {
		return new EurekaInstanceDescriber(manager, config, environment);
	}

	@Bean(destroyMethod = "shutdown")
	IdleEurekaClient eurekaClient(ApplicationContext context, ApplicationInfoManager manager, EurekaClientConfig config,
			TransportClientFactories<?> transports, ObjectProvider<EurekaBridge> bridge) {
		return new IdleEurekaClient(manager, config, transports, context, SingletonSupplier.of(bridge::getObject));
	}

	@Bean(initMethod = "start")
	EurekaBridge musterEurekaBridge(EventLoop loop, RegistryClient registry, MusterRegistration registration,
			EurekaInstanceDescriber describer, EurekaClientConfig config, IdleEurekaClient idle,
			TransportClientFactories<?> transports,
			ObjectProvider<AbstractDiscoveryClientOptionalArgs<?>> optionalArguments) {
		AbstractDiscoveryClientOptionalArgs<?> arguments = optionalArguments.getIfAvailable();
		return new EurekaBridge(
				loop, registry, registration, describer, config, (manager, restricted,
						publisher) -> new CloudEurekaClient(manager, restricted, transports, arguments, publisher),
				idle::polled);
	}

	/**
	 * A health check that the application has written for Eureka outranks the health
	 * endpoint.
	 */
	@Bean
	@Order(Ordered.HIGHEST_PRECEDENCE)
	@ConditionalOnBean(HealthCheckHandler.class)
	HealthCheck musterEurekaHealthCheck(ObjectProvider<HealthCheckHandler> handlers) {
		return () -> handlers.stream()
			.noneMatch(
					(handler) -> handler.getStatus(InstanceInfo.InstanceStatus.UP) == InstanceInfo.InstanceStatus.DOWN);
	}

}
