package muster.spring.loadbalancer;

import java.io.IOException;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.loadbalancer.LoadBalancerRequest;
import org.springframework.cloud.client.loadbalancer.Request;
import org.springframework.cloud.client.loadbalancer.reactive.ReactiveLoadBalancer;
import org.springframework.cloud.loadbalancer.blocking.client.BlockingLoadBalancerClient;

/**
 * Failover for {@code RestTemplate}, {@code RestClient} and the HTTP interfaces that are
 * built on them.
 */
final class FailoverLoadBalancerClient extends BlockingLoadBalancerClient {

	FailoverLoadBalancerClient(ReactiveLoadBalancer.Factory<ServiceInstance> factory) {
		super(factory);
	}

	@Override
	public <T> T execute(String serviceId, ServiceInstance first, LoadBalancerRequest<T> request) throws IOException {
		ServiceInstance instance = first;
		for (int attempt = 1;; attempt++) {
			try {
				return super.execute(serviceId, instance, request);
			}
			catch (IOException ex) {
				instance = (request instanceof Request<?> balanced && ConnectionRefused.allowsFailover(ex, attempt))
						? choose(serviceId, balanced) : null;
				if (instance == null) {
					throw ex;
				}
			}
		}
	}

}
