package muster.spring.discovery;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

import muster.spring.MusterAutoConfiguration;
import muster.spring.net.EventLoop;
import muster.spring.net.Server;
import muster.spring.net.Servers;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cloud.client.ConditionalOnBlockingDiscoveryEnabled;
import org.springframework.cloud.client.ConditionalOnDiscoveryEnabled;
import org.springframework.cloud.client.ConditionalOnReactiveDiscoveryEnabled;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Connects to the registry, and gives Spring Cloud its discovery clients. */
@AutoConfiguration(after = MusterAutoConfiguration.class,
		beforeName = { "org.springframework.cloud.client.CommonsClientAutoConfiguration",
				"org.springframework.cloud.client.ReactiveCommonsClientAutoConfiguration",
				"org.springframework.cloud.netflix.eureka.EurekaClientAutoConfiguration" })
@ConditionalOnBean(EventLoop.class)
@ConditionalOnDiscoveryEnabled
@ConditionalOnBooleanProperty(name = "eureka.client.enabled", matchIfMissing = true)
// An Eureka client that the application builds itself would register and poll whatever
// the starter does.
@ConditionalOnMissingBean(type = "com.netflix.discovery.EurekaClient")
public class MusterDiscoveryAutoConfiguration {

	private static final Log logger = LogFactory.getLog(MusterDiscoveryAutoConfiguration.class);

	@Bean
	RegistryClient musterRegistryClient(ConfigurableApplicationContext context, EventLoop loop,
			ObjectProvider<RegistryUrls> eurekaUrls) {
		Binder binder = Binder.get(context.getEnvironment());
		RegistryUrls urls = eurekaUrls.getIfAvailable(
				() -> () -> binder.bind("eureka.client.service-url.default-zone", Bindable.listOf(String.class))
					.orElse(List.of("http://localhost:8761/eureka/")));
		List<String> listed = List.of();
		try {
			listed = urls.get();
		}
		catch (IllegalArgumentException ex) {
			// Eureka's library throws this for an empty list, which must not stop the
			// start.
			logger.error("eureka.client.service-url names no registry node: " + ex.getMessage());
		}
		List<Server> nodes = new ArrayList<>();
		for (String url : listed) {
			try {
				nodes.add(Server.of(url, Map.of(), binder, "eureka.client.tls"));
			}
			catch (IllegalArgumentException ex) {
				// Spring's own client starts with such a URL.
				logger.error("A registry node is left out: " + ex.getMessage());
			}
		}
		// Loading gRPC's classes takes most of a second, which would otherwise come
		// between readiness and the first call.
		nodes.stream().findFirst().ifPresent((node) -> loop.offload(node::answersGrpc));
		Servers servers = new Servers(nodes);
		return new RegistryClient(servers,
				new RegistryWatch(MusterAutoConfiguration.applicationName(context.getEnvironment()), loop, servers,
						new Heartbeats(context, loop)));
	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnBlockingDiscoveryEnabled
	@ConditionalOnBooleanProperty(name = "eureka.client.fetch-registry", matchIfMissing = true)
	static class BlockingConfiguration {

		@Bean
		@ConditionalOnMissingBean
		MusterDiscoveryClient musterDiscoveryClient(RegistryClient registry,
				@Value("${eureka.client.order:0}") int order) {
			return new MusterDiscoveryClient(registry.watch(), order);
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnReactiveDiscoveryEnabled
	@ConditionalOnBooleanProperty(name = "eureka.client.fetch-registry", matchIfMissing = true)
	static class ReactiveConfiguration {

		@Bean
		@ConditionalOnMissingBean
		MusterReactiveDiscoveryClient musterReactiveDiscoveryClient(RegistryClient registry,
				@Value("${eureka.client.order:0}") int order) {
			return new MusterReactiveDiscoveryClient(registry.watch(), order);
		}

	}

}
