package muster.spring.discovery;

import muster.spring.net.Servers;

/**
 * The registry's nodes, and the watch on them. They share connections with the
 * registration and the events.
 */
public record RegistryClient(Servers servers, RegistryWatch watch) implements AutoCloseable {

	@Override
	public void close() {
		this.watch.close();
		this.servers.close();
	}

}
