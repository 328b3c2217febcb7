package muster.spring.discovery;

import java.util.ArrayList;
import java.util.List;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;

/**
 * Lists the instances that the registry has pushed. Only the first question about a
 * service waits.
 */
public final class MusterDiscoveryClient implements DiscoveryClient {

	private final RegistryWatch watch;

	private final int order;

	MusterDiscoveryClient(RegistryWatch watch, int order) {
		this.watch = watch;
		this.order = order;
	}

	@Override
	public String description() {
		return "Muster Discovery Client";
	}

	@Override
	public List<ServiceInstance> getInstances(String serviceId) {
		return new ArrayList<>(this.watch.settled(this.watch.follow(serviceId)).join().callable());
	}

	@Override
	public List<String> getServices() {
		return new ArrayList<>(this.watch.services().join());
	}

	/**
	 * The {@code muster} health indicator shows the connection. Listing every service
	 * here would make the application watch them all.
	 */
	@Override
	public void probe() {
	}

	@Override
	public int getOrder() {
		return this.order;
	}

}
