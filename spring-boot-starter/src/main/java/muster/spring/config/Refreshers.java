package muster.spring.config;

import java.util.Set;

import org.springframework.cloud.autoconfigure.RefreshAutoConfiguration;
import org.springframework.cloud.context.refresh.ConfigDataContextRefresher;
import org.springframework.cloud.context.refresh.LegacyContextRefresher;
import org.springframework.cloud.context.scope.refresh.RefreshScope;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Spring's two refreshers, made to load into a scratch context and to leave the rest to a
 * {@link Reloader}.
 */
final class Refreshers {

	private Refreshers() {
	}

	/** A refresher that the watch can use too. */
	interface Checked {

		Reloader reloader();

	}

	/** For {@code spring.config.import}. */
	static final class ForImports extends ConfigDataContextRefresher implements Checked {

		private final Reloader reloader;

		private ConfigurableApplicationContext target;

		ForImports(ConfigurableApplicationContext context, RefreshScope scope,
				RefreshAutoConfiguration.RefreshProperties properties) {
			super(context, scope, properties);
			this.target = context;
			this.reloader = new Reloader(context, scope, (scratch) -> {
				this.target = scratch;
				try {
					updateEnvironment();
				}
				finally {
					this.target = context;
				}
			});
		}

		@Override
		protected ConfigurableApplicationContext getContext() {
			return this.target;
		}

		@Override
		public Set<String> refresh() {
			return this.reloader.refresh();
		}

		@Override
		public Set<String> refreshEnvironment() {
			return refresh();
		}

		@Override
		public Reloader reloader() {
			return this.reloader;
		}

	}

	/** For the bootstrap context. */
	static final class ForBootstrap extends LegacyContextRefresher implements Checked {

		private final Reloader reloader;

		ForBootstrap(ConfigurableApplicationContext context, RefreshScope scope,
				RefreshAutoConfiguration.RefreshProperties properties) {
			super(context, scope, properties);
			this.reloader = new Reloader(context, scope,
					(scratch) -> new LegacyContextRefresher(scratch, scope, properties).refreshEnvironment());
		}

		@Override
		public Set<String> refresh() {
			return this.reloader.refresh();
		}

		@Override
		public Reloader reloader() {
			return this.reloader;
		}

	}

}
