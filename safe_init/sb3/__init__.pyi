from .callback import ShieldCallback as ShieldCallback
from .certified_policy import CertifiedPolicy as CertifiedPolicy
from .off_policy import SeededSACPolicy as SeededSACPolicy
from .off_policy import SeededTD3Policy as SeededTD3Policy
from .on_policy import SeededActorCriticPolicy as SeededActorCriticPolicy
from .seeding import seed_agent as seed_agent
