package muster.spring.loadbalancer;

import java.io.IOException;

import feign.Capability;
import feign.Client;

/** Failover for Feign. It is public because Feign calls it by reflection. */
public final class FeignFailover implements Capability {

	FeignFailover() {
	}

	@Override
	public Client enrich(Client client) {
		return (request, options) -> {
			for (int attempt = 1;; attempt++) {
				try {
					return client.execute(request, options);
				}
				catch (IOException ex) {
					if (!ConnectionRefused.allowsFailover(ex, attempt)) {
						throw ex;
					}
				}
			}
		};
	}

}
