import os


def get_sm_version():
    if int(os.environ.get("STAND_IN_DRIVER", "590").partition(".")[0]) < 580:
        raise RuntimeError("CUDA driver version is insufficient for CUDA runtime version")
    return int(os.environ.get("STAND_IN_SM", "90"))


def is_1_3():
    import tensorrt_llm

    return tensorrt_llm.__version__.startswith("1.3")
