package muster.spring.loadbalancer;

import java.util.Locale;
import java.util.Optional;
import java.util.function.Supplier;

import muster.spring.discovery.RegistryWatch;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.loadbalancer.LoadBalancerClient;
import org.springframework.cloud.client.loadbalancer.LoadBalancerUriTools;
import org.springframework.cloud.gateway.server.mvc.handler.ProxyExchange;
import org.springframework.web.servlet.function.ServerRequest;
import org.springframework.web.servlet.function.ServerResponse;

/**
 * Failover for Spring Cloud Gateway on servlets. Its balancing filter cannot be wrapped,
 * so this wraps the step that sends.
 */
final class ServletGatewayFailover implements ProxyExchange {

	private final ProxyExchange delegate;

	private final RegistryWatch watch;

	private final Supplier<LoadBalancerClient> balancer;

	ServletGatewayFailover(ProxyExchange delegate, RegistryWatch watch, Supplier<LoadBalancerClient> balancer) {
		this.delegate = delegate;
		this.watch = watch;
		this.balancer = balancer;
	}

	@Override
	public ProxyExchange.RequestBuilder request(ServerRequest request) {
		return this.delegate.request(request);
	}

	@Override
	public ServerResponse exchange(ProxyExchange.Request first) {
		ProxyExchange.Request request = first;
		for (int attempt = 1;; attempt++) {
			try {
				return this.delegate.exchange(request);
			}
			catch (RuntimeException ex) {
				request = redirected(request, another(request, ex, attempt).orElseThrow(() -> ex));
			}
		}
	}

	private Optional<ServiceInstance> another(ProxyExchange.Request request, RuntimeException failure, int attempt) {
		return this.watch.instanceAt(request.getUri())
			.filter((instance) -> ConnectionRefused.couldNotConnect(failure)
					&& this.watch.follow(instance.getServiceId()).skip(instance))
			.filter((instance) -> ConnectionRefused.mark(failure, instance, request.getMethod().name())
					&& ConnectionRefused.allowsFailover(failure, attempt))
			.map((instance) -> this.balancer.get().choose(instance.getServiceId().toLowerCase(Locale.ROOT)));
	}

	private ProxyExchange.Request redirected(ProxyExchange.Request request, ServiceInstance instance) {
		ProxyExchange.RequestBuilder builder = request(request.getServerRequest()).method(request.getMethod())
			.headers(request.getHeaders())
			.uri(LoadBalancerUriTools.reconstructURI(instance, request.getUri()));
		request.getResponseConsumers().forEach(builder::responseConsumer);
		return builder.build();
	}

}
