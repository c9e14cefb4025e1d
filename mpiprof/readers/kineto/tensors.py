"""Work out how many bytes an operation of torch.distributed's moves."""

from math import prod

from mpiprof.readers.kineto.schema import CommunicationArguments

# A type has one name as a `dtype`, and another, from C++, as an input's type.
_TYPES_OF_SIZE = {
    1: ("Byte", "Char", "Bool", "unsigned char", "signed char", "bool"),
    2: ("Short", "Half", "BFloat16", "UInt16", "short", "short int", "c10::Half", "c10::BFloat16"),
    4: ("Int", "Float", "UInt32", "ComplexHalf", "int", "float"),
    8: ("Long", "Double", "UInt64", "ComplexFloat", "long", "long int", "double", "c10::complex<float>"),
    16: ("ComplexDouble", "c10::complex<double>"),
}
_ELEMENT_BYTES = {name: size for size, type_names in _TYPES_OF_SIZE.items() for name in type_names}


def message_bytes(elements: int, type_name: str) -> int:
    """Return the size of so many elements, or -1 if the count or the type is not known."""
    element_bytes = 1 if "Float8" in type_name else _ELEMENT_BYTES.get(type_name)
    return elements * element_bytes if element_bytes and elements >= 0 else -1


def first_input_bytes(arguments: CommunicationArguments) -> int:
    """Return the size of an event's first tensor, or -1. A trace has it only with record_shapes=True."""
    match arguments.input_shapes, arguments.input_types:
        case [list(shape), *_], [str(type_name), *_] if all(isinstance(length, int) for length in shape):
            return message_bytes(prod(shape), type_name)
    return -1
