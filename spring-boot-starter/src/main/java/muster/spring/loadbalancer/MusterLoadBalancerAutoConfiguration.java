package muster.spring.loadbalancer;

import feign.Capability;
import muster.spring.discovery.RegistryClient;
import muster.spring.metrics.MusterMetricsAutoConfiguration;
import reactor.core.publisher.Mono;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.cloud.client.loadbalancer.LoadBalancerClient;
import org.springframework.cloud.client.loadbalancer.reactive.LoadBalancerClientRequestTransformer;
import org.springframework.cloud.client.loadbalancer.reactive.LoadBalancerRetryPolicy;
import org.springframework.cloud.client.loadbalancer.reactive.ReactorLoadBalancerClientAutoConfiguration;
import org.springframework.cloud.client.loadbalancer.reactive.ReactorLoadBalancerExchangeFilterFunction;
import org.springframework.cloud.client.loadbalancer.reactive.RetryableLoadBalancerExchangeFilterFunction;
import org.springframework.cloud.gateway.filter.GlobalFilter;
import org.springframework.cloud.gateway.server.mvc.handler.ProxyExchange;
import org.springframework.cloud.loadbalancer.annotation.LoadBalancerClients;
import org.springframework.cloud.loadbalancer.config.BlockingLoadBalancerClientAutoConfiguration;
import org.springframework.cloud.loadbalancer.config.LoadBalancerAutoConfiguration;
import org.springframework.cloud.loadbalancer.support.LoadBalancerClientFactory;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.web.reactive.function.client.ClientRequest;
import org.springframework.web.reactive.function.client.ClientResponse;
import org.springframework.web.reactive.function.client.ExchangeFunction;
import org.springframework.web.reactive.function.client.WebClient;

/**
 * Feeds Spring Cloud LoadBalancer from the watch, and sends a call that cannot connect to
 * another instance.
 */
@AutoConfiguration(after = { MusterMetricsAutoConfiguration.class, LoadBalancerAutoConfiguration.class },
		before = { BlockingLoadBalancerClientAutoConfiguration.class,
				ReactorLoadBalancerClientAutoConfiguration.class })
@ConditionalOnBean({ RegistryClient.class, LoadBalancerClientFactory.class })
@ConditionalOnBooleanProperty(name = "eureka.client.fetch-registry", matchIfMissing = true)
@ConditionalOnClass(name = "org.springframework.web.client.RestTemplate")
@LoadBalancerClients(defaultConfiguration = ServiceConfiguration.class)
public class MusterLoadBalancerAutoConfiguration {

	@Bean
	@ConditionalOnMissingBean
	LoadBalancerClient blockingLoadBalancerClient(LoadBalancerClientFactory factory) {
		return new FailoverLoadBalancerClient(factory);
	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(Capability.class)
	static class FeignConfiguration {

		@Bean
		FeignFailover musterFeignFailover() {
			return new FeignFailover();
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(WebClient.class)
	static class WebClientConfiguration {

		@Bean
		@ConditionalOnMissingBean
		@ConditionalOnBooleanProperty(name = "spring.cloud.loadbalancer.retry.enabled", havingValue = false,
				matchIfMissing = true)
		ReactorLoadBalancerExchangeFilterFunction loadBalancerExchangeFilterFunction(LoadBalancerClientFactory factory,
				ObjectProvider<LoadBalancerClientRequestTransformer> transformers) {
			return new ReactorLoadBalancerExchangeFilterFunction(factory, transformers.orderedStream().toList()) {

				@Override
				public Mono<ClientResponse> filter(ClientRequest request, ExchangeFunction next) {
					return ConnectionRefused.withFailover(() -> super.filter(request, next), 1);
				}

			};
		}

		@Bean
		@ConditionalOnMissingBean
		@ConditionalOnBooleanProperty("spring.cloud.loadbalancer.retry.enabled")
		RetryableLoadBalancerExchangeFilterFunction retryableLoadBalancerExchangeFilterFunction(
				LoadBalancerClientFactory factory, LoadBalancerRetryPolicy.Factory policies,
				ObjectProvider<LoadBalancerClientRequestTransformer> transformers) {
			return new RetryableLoadBalancerExchangeFilterFunction(policies, factory,
					transformers.orderedStream().toList()) {

				@Override
				public Mono<ClientResponse> filter(ClientRequest request, ExchangeFunction next) {
					return ConnectionRefused.withFailover(() -> super.filter(request, next), 1);
				}

			};
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(GlobalFilter.class)
	static class GatewayConfiguration {

		@Bean
		GatewayFailover musterGatewayFailover() {
			return new GatewayFailover();
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(ProxyExchange.class)
	static class ServletGatewayConfiguration {

		@Bean
		static BeanPostProcessor musterProxyExchangePostProcessor(ObjectProvider<RegistryClient> registry,
				ObjectProvider<LoadBalancerClient> balancer) {
			return new BeanPostProcessor() {

				@Override
				public Object postProcessAfterInitialization(Object bean, String name) {
					return (bean instanceof ProxyExchange exchange)
							? new ServletGatewayFailover(exchange, registry.getObject().watch(), balancer::getObject)
							: bean;
				}

			};
		}

	}

}
