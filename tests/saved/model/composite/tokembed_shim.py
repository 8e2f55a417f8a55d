from hf_tokembed import *  # noqa: F403
