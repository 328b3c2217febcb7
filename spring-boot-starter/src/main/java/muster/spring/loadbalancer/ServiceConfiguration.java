package muster.spring.loadbalancer;

import java.util.Optional;

import muster.spring.discovery.RegistryClient;
import muster.spring.metrics.Figures;
import muster.spring.net.EventLoop;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.support.NoOpCacheManager;
import org.springframework.cloud.loadbalancer.annotation.LoadBalancerClientConfiguration;
import org.springframework.cloud.loadbalancer.cache.LoadBalancerCacheManager;
import org.springframework.cloud.loadbalancer.config.LoadBalancerZoneConfig;
import org.springframework.cloud.loadbalancer.core.ServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.support.LoadBalancerClientFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;

/**
 * The beans that Spring Cloud LoadBalancer makes for each service. It has no annotation,
 * so that no component scan picks it up.
 */
class ServiceConfiguration {

	/**
	 * Replaces only the supplier that Spring chooses when the application has chosen
	 * none.
	 */
	@Bean
	static BeanPostProcessor musterSupplierPostProcessor(ObjectProvider<RegistryClient> registry,
			ObjectProvider<LoadBalancerZoneConfig> zones, Environment environment,
			ConfigurableListableBeanFactory beans) {
		return new BeanPostProcessor() {

			@Override
			public Object postProcessAfterInitialization(Object bean, String name) {
				if (bean instanceof ServiceInstanceListSupplier supplier
						&& "discoveryClientServiceInstanceListSupplier".equals(name)
						&& String.valueOf(beans.getBeanDefinition(name).getFactoryBeanName())
							.startsWith(LoadBalancerClientConfiguration.class.getName())) {
					// Where there is an Eureka client, it passes the instance's zone on.
					String zone = Optional.ofNullable(zones.getObject().getZone())
						.orElse(environment.getProperty("eureka.instance.metadata-map.zone"));
					return new RosterSupplier(supplier, registry.getObject().watch(), new LoadBalancerZoneConfig(zone));
				}
				return bean;
			}

		};
	}

	/**
	 * Hides the application's cache from every supplier, since a cached list would
	 * outlast a drain's acknowledgement.
	 */
	@Bean
	LoadBalancerCacheManager musterLoadBalancerCacheManager() {
		return new NoCache();
	}

	@Bean
	CallTracker musterCallTracker(Environment environment, RegistryClient registry, Figures figures, EventLoop loop) {
		String service = LoadBalancerClientFactory.getName(environment);
		return new CallTracker(registry.watch().follow(service), figures.balanced(service), loop);
	}

	private static final class NoCache extends NoOpCacheManager implements LoadBalancerCacheManager {

	}

}
