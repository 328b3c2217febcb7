package muster.spring.discovery;

import java.util.List;

/** Where the registry is. */
@FunctionalInterface
public interface RegistryUrls {

	List<String> get();

}
