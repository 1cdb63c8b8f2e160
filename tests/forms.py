from lambent.native import core


def use_form(name):
    """ "kernels" for the best on each device, an instruction set, or "aten" for none."""
    core.set_instruction_set(core.instruction_sets()[0] if name == "kernels" else name)
    core.use_card_kernels(name != "aten")
    return name
